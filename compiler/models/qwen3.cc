// Qwen3, without experts.
#include "compiler/models/families.h"
#include "support/status.h"

namespace vlmc::models {

absl::StatusOr<Decoder> ReadQwen3Layers(const checkpoint::Config& config, DecoderDefaults defaults) {
  defaults.head_size = 128;
  ASSIGN_OR_RETURN(Decoder decoder, ReadDecoder(config, defaults));
  decoder.head_norms = true;
  ASSIGN_OR_RETURN(decoder.qkv_bias, config.Flag("attention_bias", false));
  decoder.output_bias = decoder.qkv_bias;
  RETURN_IF_ERROR(ReadQwenWindows(config, decoder));
  return decoder;
}

absl::StatusOr<Decoder> ReadQwen3(const checkpoint::Config& config) {
  return ReadQwen3Layers(config, {.max_positions = 32768});
}

}  // namespace vlmc::models
