#pragma once

#include <optional>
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
  std::optional<PackedWeight> pair_scales;  // FP8 scales that hold for whole rows: two f32 for each pair.
};

// Each expert's rows are stored in the order of `pairs`.
absl::StatusOr<GpuWeights> LayOutWeights(vlm::MatmulOp matmul, const ColumnPairs& pairs, const StepBuilder& steps);
// As a matmul with no epilogue has that constant.
absl::StatusOr<GpuWeights> LayOutTable(mlir::Value table, const StepBuilder& steps);

}  // namespace vlmc
