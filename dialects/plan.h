#pragma once

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/OpImplementation.h"

#include "dialects/plan_dialect.h.inc"
#include "dialects/plan_enums.h.inc"
#define GET_TYPEDEF_CLASSES
#include "dialects/plan_types.h.inc"
#define GET_OP_CLASSES
#include "dialects/plan_ops.h.inc"

namespace vlmc::plan {

inline constexpr llvm::StringLiteral kArenaBytesAttr = "plan.arena_bytes";
// On a step: the fields of those names in plan/program.fbs.
inline constexpr llvm::StringLiteral kFlopsAttr = "plan.flops";
inline constexpr llvm::StringLiteral kPairFlopsAttr = "plan.pair_flops";
// Enough for tensor maps and for any CPU vector.
inline constexpr int64_t kBufferAlignment = 256;

}  // namespace vlmc::plan
