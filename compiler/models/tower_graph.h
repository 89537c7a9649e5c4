#pragma once

#include "absl/status/status.h"
#include "compiler/checkpoint/checkpoint.h"
#include "compiler/models/tower.h"
#include "mlir/IR/BuiltinOps.h"

namespace vlmc::models {

// Adds the entry point `vision` of plan/ports.h to `module`, and the weights that it names to `weights`.
absl::Status AddTowerGraph(const Tower& tower, checkpoint::Checkpoint& checkpoint, checkpoint::WeightTable& weights,
                           mlir::ModuleOp module);

}  // namespace vlmc::models
