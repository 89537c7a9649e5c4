#pragma once

#include <string>
#include <utility>

#include "codegen/cuda/column_pairs.h"
#include "codegen/cuda/kernel_builder.h"

// How each kind of anchor becomes launches.
namespace vlmc {

struct Lowering {
  vlm::FusionOp fusion;
  StepBuilder& steps;
  KernelSources& kernels;

  KernelBuilder Kernel(std::string header) const { return {std::move(header), steps, kernels}; }
  // The anchor's activation, which must be in memory for kernels that take no prologue.
  absl::StatusOr<mlir::Value> StoredInput();
  absl::StatusOr<ColumnPairs> PairEpilogue();
};

absl::Status LowerMatmul(Lowering lowering, vlm::MatmulOp matmul);
absl::Status LowerAttention(Lowering lowering, vlm::AttentionOp attention);
absl::Status LowerSpanAttention(Lowering lowering, vlm::SpanAttentionOp attention);

}  // namespace vlmc
