// Mistral and Mistral-Nemo.
#include "compiler/models/families.h"
#include "support/status.h"

namespace vlmc::models {

absl::StatusOr<Decoder> ReadMistral(const checkpoint::Config& config) {
  ASSIGN_OR_RETURN(Decoder decoder, ReadDecoder(config, {.max_positions = 131072}));
  RETURN_IF_ERROR(ReadWindows(config, /*first_layer=*/0, decoder));
  return decoder;
}

}  // namespace vlmc::models
