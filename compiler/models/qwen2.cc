// Qwen2 and Qwen2.5.
#include "compiler/models/families.h"
#include "support/status.h"

namespace vlmc::models {

absl::Status ReadQwenWindows(const checkpoint::Config& config, Decoder& decoder) {
  ASSIGN_OR_RETURN(const bool slides, config.Flag("use_sliding_window", false));
  if (!slides) return absl::OkStatus();
  ASSIGN_OR_RETURN(const int64_t first_layer, config.Integer("max_window_layers", {0, INT32_MAX}, 28));
  return ReadWindows(config, first_layer, decoder);
}

absl::StatusOr<Decoder> ReadQwen2(const checkpoint::Config& config) {
  ASSIGN_OR_RETURN(Decoder decoder, ReadDecoder(config, {.max_positions = 32768}));
  decoder.qkv_bias = true;
  RETURN_IF_ERROR(ReadQwenWindows(config, decoder));
  return decoder;
}

}  // namespace vlmc::models
