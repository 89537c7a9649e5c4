#pragma once

#include "mlir/IR/BuiltinOps.h"
#include "plan/program_generated.h"

namespace vlmc {

// Adds the entry points of a module in the plan dialect, and their ports, to a program that has its kernels.
void AddEntries(mlir::ModuleOp module, fb::ProgramT& program);

}  // namespace vlmc
