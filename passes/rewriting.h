#pragma once

#include "dialects/vlm.h"

namespace vlmc {

// Whether the op makes a value for which `vlm::IsConstant` holds.
bool IsConstantOp(mlir::Operation* op);

// The op's operand whose rows it runs over. Not for constants, `vlm.dequantize` or fusions.
mlir::Value ActivationOf(mlir::Operation* op);

// The function's `vlm.limits` entry of that name, or 0 if it has none.
int64_t LimitOf(mlir::func::FuncOp function, llvm::StringRef symbol);

// Makes the function's type follow its arguments and returned values.
void UpdateSignature(mlir::func::FuncOp function);

// Erases the ops that nothing uses. Writes to the KV cache stay, since it outlives the function.
void EraseDeadOps(mlir::func::FuncOp function);

}  // namespace vlmc
