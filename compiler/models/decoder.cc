#include "compiler/models/decoder.h"

#include <algorithm>

#include "plan/limits.h"
#include "support/status.h"

namespace vlmc::models {

using checkpoint::Config;

absl::StatusOr<Decoder> ReadDecoder(const Config& config, const DecoderDefaults& defaults) {
  RETURN_IF_ERROR(config.Choice("hidden_act", {"silu", "swish"}).status());
  RETURN_IF_ERROR(config.RequireFlag("is_causal", true));
  ASSIGN_OR_RETURN(const Config per_layer, config.Section("per_layer_config"));
  if (!per_layer.empty()) return config.Refuse("per_layer_config", "vlmc supports only layers that are alike");

  // Each limit is several times the size in the largest released model.
  Decoder decoder{};
  ASSIGN_OR_RETURN(decoder.vocab_size, config.Integer("vocab_size", {1, 1 << 21}));
  ASSIGN_OR_RETURN(decoder.hidden_size, config.Integer("hidden_size", {1, 1 << 16}));
  ASSIGN_OR_RETURN(decoder.ffn_size, config.Integer("intermediate_size", {1, 1 << 18}));
  ASSIGN_OR_RETURN(decoder.layers, config.Integer("num_hidden_layers", {1, 512}));
  ASSIGN_OR_RETURN(decoder.heads, config.Integer("num_attention_heads", {1, 512}));
  ASSIGN_OR_RETURN(decoder.kv_heads, config.Integer("num_key_value_heads", {1, 512}, decoder.heads));
  if (decoder.heads % decoder.kv_heads != 0) {
    return config.Refuse("num_key_value_heads", absl::StrCat("it must divide num_attention_heads, ", decoder.heads));
  }
  ASSIGN_OR_RETURN(decoder.head_size, config.Integer("head_dim", {2, kMaxHeadSize},
                                                     defaults.head_size.value_or(decoder.hidden_size / decoder.heads)));
  if (decoder.head_size == 0 || decoder.head_size % 2 != 0 || decoder.head_size > kMaxHeadSize) {
    return config.Refuse(config.Spelling({"head_dim", "num_attention_heads"}),
                         absl::StrCat("that makes heads of ", decoder.head_size,
                                      " columns, where an even number from 2 to ", kMaxHeadSize, " is expected"));
  }
  ASSIGN_OR_RETURN(decoder.max_positions,
                   config.Integer("max_position_embeddings", {kMinContext, kMaxPositions}, defaults.max_positions));
  ASSIGN_OR_RETURN(const double epsilon, config.Real("rms_norm_eps", {0, 1}, 1e-6));
  decoder.norm_epsilon = static_cast<float>(epsilon);
  ASSIGN_OR_RETURN(decoder.tied_head, config.Flag("tie_word_embeddings", false));
  ASSIGN_OR_RETURN(decoder.rope, ReadRope(config, decoder.head_size, defaults.sections));
  decoder.max_positions = std::clamp(decoder.rope.reach, decoder.max_positions, kMaxPositions);
  decoder.windows.assign(decoder.layers, 0);
  return decoder;
}

absl::Status ReadWindows(const Config& config, int64_t first_layer, Decoder& decoder) {
  // Here alone null differs from absent: it switches the window off.
  ASSIGN_OR_RETURN(const int64_t window,
                   config.Integer("sliding_window", {1, INT32_MAX}, config.Mentions("sliding_window") ? 0 : 4096));
  ASSIGN_OR_RETURN(const std::vector<std::string> types, config.Texts("layer_types"));
  if (!types.empty() && std::ssize(types) != decoder.layers) {
    return config.Refuse("layer_types", absl::StrCat("one entry for each of ", decoder.layers, " layers is expected"));
  }
  for (int64_t layer = 0; layer < decoder.layers; ++layer) {
    const bool slides = types.empty() ? layer >= first_layer : types[layer] == "sliding_attention";
    if (!types.empty() && !slides && types[layer] != "full_attention") {
      return config.Refuse("layer_types", "vlmc supports only full_attention, sliding_attention");
    }
    decoder.windows[layer] = slides ? window : 0;
  }
  return absl::OkStatus();
}

absl::Status ReadMixture(const Config& config, std::string_view ffn_key, int64_t default_experts, Decoder& decoder) {
  constexpr int64_t kMaxExperts = 512;
  Mixture& mixture = decoder.mixture;
  ASSIGN_OR_RETURN(mixture.experts, config.Integer(config.Spelling({"num_experts", "num_local_experts"}),
                                                   {1, kMaxExperts}, default_experts));
  ASSIGN_OR_RETURN(mixture.experts_per_token,
                   config.Integer("num_experts_per_tok", {1, std::min<int64_t>(mixture.experts, kMaxExpertsPerToken)}));
  ASSIGN_OR_RETURN(mixture.ffn_size, config.Integer(ffn_key, {1, 1 << 18}));
  for (int64_t layer = 0; layer < decoder.layers; ++layer) mixture.layers.push_back(layer);
  return absl::OkStatus();
}

}  // namespace vlmc::models
