// Qwen3, without experts.
#include "compiler/models/families.h"
#include "support/status.h"

namespace vlmc::models {

absl::StatusOr<Decoder> ReadQwen3Layers(const checkpoint::Config& config, const DecoderDefaults& defaults) {
  ASSIGN_OR_RETURN(Decoder decoder, ReadDecoder(config, defaults));
  decoder.head_norms = true;
  ASSIGN_OR_RETURN(decoder.qkv_bias, config.Flag("attention_bias", false));
  decoder.output_bias = decoder.qkv_bias;
  return decoder;
}

absl::StatusOr<Decoder> ReadQwen3(const checkpoint::Config& config) {
  ASSIGN_OR_RETURN(Decoder decoder, ReadQwen3Layers(config, {.max_positions = 32768, .head_size = 128}));
  RETURN_IF_ERROR(ReadQwenWindows(config, decoder));
  return decoder;
}

}  // namespace vlmc::models
