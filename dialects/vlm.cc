#include "dialects/vlm.h"

#include "llvm/ADT/TypeSwitch.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/IR/TypeUtilities.h"

#include "dialects/vlm_dialect.cc.inc"
#include "dialects/vlm_enums.cc.inc"
#define GET_ATTRDEF_CLASSES
#include "dialects/vlm_attributes.cc.inc"
#define GET_TYPEDEF_CLASSES
#include "dialects/vlm_types.cc.inc"
#define GET_OP_CLASSES
#include "dialects/vlm_ops.cc.inc"

namespace vlmc::vlm {

void VlmDialect::initialize() {
  addAttributes<RowsAttr>();
  addTypes<KvCacheType>();
  addOperations<
#define GET_OP_LIST
#include "dialects/vlm_ops.cc.inc"
      >();
}

mlir::Operation* FusionOp::getAnchorOp() {
  return getAnchor().empty() ? nullptr : getAnchor().front().getTerminator()->getPrevNode();
}

int64_t MatmulOp::getStacked() { return RowBoundOf(getWeights()) / ColumnsOf(getResult()); }

mlir::RankedTensorType MatrixLike(mlir::Value like, int64_t columns, mlir::Type element) {
  const mlir::RankedTensorType type = TensorTypeOf(like);
  return mlir::RankedTensorType::get({type.getDimSize(0), columns}, element, type.getEncoding());
}

std::string NameOf(mlir::Location location) {
  if (const auto named = location->findInstanceOf<mlir::NameLoc>()) return named.getName().str();
  std::string text;
  llvm::raw_string_ostream(text) << location;
  return text;
}

bool IsConstant(mlir::Value value) {
  mlir::Operation* op = value.getDefiningOp();
  if (llvm::isa_and_nonnull<CastOp, ConcatOp, PadOp>(op)) return llvm::all_of(op->getOperands(), IsConstant);
  return llvm::isa_and_nonnull<WeightOp, ConstantOp>(op);
}

}  // namespace vlmc::vlm
