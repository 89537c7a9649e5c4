#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "compiler/checkpoint/checkpoint.h"
#include "compiler/models/decoder.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"

namespace vlmc::models {

struct JobLimits {
  int64_t sequences;
  int64_t tokens;
  int64_t context_length;
  int64_t visual_pools = 0;  // One for each result of the vision tower.
  int64_t pool_rows = 0;
};

// Builds the entry points that plan/ports.h describes, and adds the weights that they name to `weights`.
absl::StatusOr<mlir::OwningOpRef<mlir::ModuleOp>> BuildTextGraph(const Decoder& decoder, const JobLimits& limits,
                                                                 checkpoint::Checkpoint& checkpoint,
                                                                 checkpoint::WeightTable& weights,
                                                                 mlir::MLIRContext& context);

}  // namespace vlmc::models
