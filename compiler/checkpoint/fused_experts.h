// A layer's experts in two tensors: gate_up_proj [E, 2 * ffn, hidden], gate half first, and down_proj [E, hidden, ffn].
// transformers 4 saved both with the last two axes swapped.
#pragma once

#include "absl/status/statusor.h"
#include "compiler/checkpoint/quantization.h"

namespace vlmc::checkpoint {

bool HoldsFused(const TensorSet& tensors, const Expert& expert);

// The matrix of `module`, which is a projection of `expert`. `format` may be null.
absl::StatusOr<Matrix> ReadFusedExpert(TensorSet& tensors, const Module& module, const Expert& expert,
                                       const QuantizedFormat* format);

}  // namespace vlmc::checkpoint
