#pragma once

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "dialects/vlm_dialect.h.inc"
#include "dialects/vlm_enums.h.inc"
#define GET_ATTRDEF_CLASSES
#include "dialects/vlm_attributes.h.inc"
#define GET_TYPEDEF_CLASSES
#include "dialects/vlm_types.h.inc"
#define GET_OP_CLASSES
#include "dialects/vlm_ops.h.inc"

namespace vlmc::vlm {

// Attributes of entry points; the dialect's description says what they mean.
inline constexpr llvm::StringLiteral kInputAttr = "vlm.input";
inline constexpr llvm::StringLiteral kOutputAttr = "vlm.output";
inline constexpr llvm::StringLiteral kLimitsAttr = "vlm.limits";
inline constexpr llvm::StringLiteral kEntryAttr = "vlm.entry";
inline constexpr llvm::StringLiteral kIndexBitsAttr = "vlm.index_bits";

inline mlir::RankedTensorType TensorTypeOf(mlir::Value value) {
  return llvm::cast<mlir::RankedTensorType>(value.getType());
}
inline mlir::Type ElementTypeOf(mlir::Value value) { return TensorTypeOf(value).getElementType(); }
inline bool IsFp8(mlir::Type element) { return llvm::isa<mlir::Float8E4M3FNType>(element); }
inline bool IsFp8(mlir::Value value) { return IsFp8(ElementTypeOf(value)); }
// Whether the input is in FP8, or was rounded to it.
inline bool TakesFp8(MatmulOp matmul) {
  return IsFp8(matmul.getInput()) || matmul.getInput().getDefiningOp<RoundToFp8Op>();
}
// The size of the last axis.
inline int64_t ColumnsOf(mlir::Value value) { return TensorTypeOf(value).getShape().back(); }
// Null for a static shape, and before `vlm-infer-shapes`.
inline RowsAttr RowsOf(mlir::Value value) {
  return llvm::dyn_cast_or_null<RowsAttr>(TensorTypeOf(value).getEncoding());
}
// The most that the first axis can be.
inline int64_t RowBoundOf(mlir::Value value) {
  const RowsAttr rows = RowsOf(value);
  return rows ? rows.getBound() : TensorTypeOf(value).getDimSize(0);
}

// The most that the rows' symbol can be.
inline int64_t TokenBoundOf(mlir::Value value) {
  const RowsAttr rows = RowsOf(value);
  return RowBoundOf(value) / (rows ? rows.getTimes() : 1);
}

// A matrix with the rows of `like`.
mlir::RankedTensorType MatrixLike(mlir::Value like, int64_t columns, mlir::Type element);

// The checkpoint's name for a layer, or else the location as MLIR prints it.
std::string NameOf(mlir::Location location);

// Whether the value is a weight, a constant, or a cast, concatenation or padding of those.
bool IsConstant(mlir::Value value);

}  // namespace vlmc::vlm
