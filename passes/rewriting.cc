#include "passes/rewriting.h"

namespace vlmc {

bool IsConstantOp(mlir::Operation* op) { return op->getNumResults() == 1 && vlm::IsConstant(op->getResult(0)); }

mlir::Value ActivationOf(mlir::Operation* op) {
  if (auto gather = llvm::dyn_cast<vlm::GatherOp>(op)) return gather.getIndices();
  if (auto blend = llvm::dyn_cast<vlm::BlendRowsOp>(op)) return blend.getIndices();
  if (auto write = llvm::dyn_cast<vlm::KvWriteOp>(op)) return write.getInput();
  return op->getOperand(0);
}

int64_t LimitOf(mlir::func::FuncOp function, llvm::StringRef symbol) {
  const auto limits = function->getAttrOfType<mlir::DictionaryAttr>(vlm::kLimitsAttr);
  const auto limit = limits ? limits.getAs<mlir::IntegerAttr>(symbol) : nullptr;
  return limit ? limit.getValue().trySExtValue().value_or(0) : 0;
}

void UpdateSignature(mlir::func::FuncOp function) {
  mlir::Block& body = function.front();
  function.setType(
      mlir::FunctionType::get(function.getContext(), body.getArgumentTypes(), body.getTerminator()->getOperandTypes()));
}

void EraseDeadOps(mlir::func::FuncOp function) {
  for (mlir::Operation& op : llvm::make_early_inc_range(llvm::drop_begin(llvm::reverse(function.front())))) {
    if (op.use_empty() && llvm::none_of(op.getResultTypes(), llvm::IsaPred<vlm::KvCacheType>)) op.erase();
  }
}

}  // namespace vlmc
