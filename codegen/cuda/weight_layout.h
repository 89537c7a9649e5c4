#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "codegen/cuda/column_pairs.h"
#include "codegen/cuda/tiling.h"
#include "codegen/step_builder.h"

namespace vlmc {

// A matrix in the units of codegen/cuda/kernels/weights.cuh.
struct GpuWeights {
  std::string unit_type;
  WeightShape shape;
  PackedWeight packed;
};

// `weights` is a constant or a `vlm.dequantize`. Its rows are stored in the order of `pairs`.
absl::StatusOr<GpuWeights> LayOutWeights(mlir::Value weights, const ColumnPairs& pairs, const StepBuilder& steps);

}  // namespace vlmc
