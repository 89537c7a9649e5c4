// Llama 3.x and SmolLM2.
#include "compiler/models/families.h"
#include "support/status.h"

namespace vlmc::models {

absl::StatusOr<Decoder> ReadLlama(const checkpoint::Config& config) {
  ASSIGN_OR_RETURN(Decoder decoder, ReadDecoder(config, {.max_positions = 2048}));
  ASSIGN_OR_RETURN(decoder.qkv_bias, config.Flag("attention_bias", false));
  decoder.output_bias = decoder.qkv_bias;
  ASSIGN_OR_RETURN(decoder.mlp_bias, config.Flag("mlp_bias", false));
  return decoder;
}

}  // namespace vlmc::models
