// Qwen3-MoE, and the decoder of Qwen3-VL-MoE, whose tower is Qwen3-VL's.
#include <algorithm>

#include "compiler/models/families.h"
#include "compiler/models/qwen_vl.h"
#include "support/status.h"

namespace vlmc::models {
namespace {

using checkpoint::Config;

// Unlike the dense models, these take their head size from the hidden size.
absl::StatusOr<Decoder> ReadLayers(const Config& config, const DecoderDefaults& defaults, int64_t default_experts) {
  ASSIGN_OR_RETURN(Decoder decoder, ReadQwen3Layers(config, defaults));
  RETURN_IF_ERROR(ReadMixture(config, "moe_intermediate_size", default_experts, decoder));
  ASSIGN_OR_RETURN(const int64_t step, config.Integer("decoder_sparse_step", {1, INT32_MAX}, 1));
  ASSIGN_OR_RETURN(const std::vector<int64_t> dense, config.Integers("mlp_only_layers"));
  std::erase_if(decoder.mixture.layers,
                [&](int64_t layer) { return (layer + 1) % step != 0 || std::ranges::contains(dense, layer); });
  return decoder;
}

}  // namespace

absl::StatusOr<Decoder> ReadQwen3Moe(const Config& config) {
  const Config settings = config.WithDefaults(R"({"intermediate_size": 6144, "num_key_value_heads": 4,
    "moe_intermediate_size": 768, "num_experts_per_tok": 8})");
  ASSIGN_OR_RETURN(Decoder decoder, ReadLayers(settings, {.max_positions = 32768}, /*default_experts=*/128));
  ASSIGN_OR_RETURN(decoder.mixture.renormalize, settings.Flag("norm_topk_prob", false));
  ASSIGN_OR_RETURN(const bool slides, settings.Flag("use_sliding_window", false));
  // Unlike Qwen3, it has no `max_window_layers`.
  if (slides) RETURN_IF_ERROR(ReadWindows(settings, /*first_layer=*/0, decoder));
  return decoder;
}

// transformers renormalises here whatever `norm_topk_prob` says.
absl::StatusOr<Decoder> ReadQwen3VlMoeDecoder(const Config& config) {
  const Config settings = config.WithDefaults(R"({"vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 5632,
    "num_hidden_layers": 24, "num_attention_heads": 16, "num_key_value_heads": 16, "rope_theta": 5e5,
    "mrope_section": [24, 20, 20], "moe_intermediate_size": 1408, "num_experts_per_tok": 4})");
  ASSIGN_OR_RETURN(Decoder decoder, ReadLayers(settings, {.max_positions = 128000, .sections = Sections::kInterleaved},
                                               /*default_experts=*/60));
  decoder.roots = QwenVlTextRoots();
  return decoder;
}

}  // namespace vlmc::models
