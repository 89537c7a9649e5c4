// The block that takes the place of a layer's SwiGLU in a mixture of experts.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "compiler/models/blocks.h"
#include "compiler/models/decoder.h"

namespace vlmc::models {

// The weighted sum of what each token's experts make of the residual stream `hidden`, once the module `norm` has
// normalised it. `layer` is the name of the decoder's layer.
absl::StatusOr<mlir::Value> MixExperts(Blocks& blocks, const Decoder& decoder, const std::string& layer,
                                       const std::string& norm, mlir::Value hidden);

}  // namespace vlmc::models
