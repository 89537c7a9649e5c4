#include "compiler/models/entry.h"

namespace vlmc::models {

Entry::Entry(mlir::OpBuilder& builder, mlir::ModuleOp module, const char* name,
             std::initializer_list<std::pair<const char*, int64_t>> limits)
    : builder_(builder) {
  builder.setInsertionPointToEnd(module.getBody());
  function_ = builder.create<mlir::func::FuncOp>(mlir::NameLoc::get(builder.getStringAttr(name)), name,
                                                 builder.getFunctionType({}, {}));
  mlir::NamedAttrList bounds;
  for (const auto& [symbol, most] : limits) bounds.append(symbol, builder.getI64IntegerAttr(most));
  function_->setAttr(vlm::kLimitsAttr, bounds.getDictionary(builder.getContext()));
  builder.setInsertionPointToEnd(function_.addEntryBlock());
}

mlir::Value Entry::Argument(mlir::Type type) {
  const unsigned index = function_.getNumArguments();
  // This fails only for a function type that cannot take the argument, and `func.func` takes any.
  (void)function_.insertArgument(index, type, builder_.getDictionaryAttr({}), function_.getLoc());
  return function_.getArgument(index);
}

mlir::Value Entry::Port(const std::string& port, llvm::StringRef direction, mlir::Type type) {
  const mlir::Value argument = Argument(type);
  function_.setArgAttr(function_.getNumArguments() - 1, direction, builder_.getStringAttr(port));
  return argument;
}

mlir::Value Entry::Input(const char* port, const char* rows, llvm::ArrayRef<int64_t> shape, mlir::Type element) {
  return Port(port, vlm::kInputAttr, TypeWithRows(rows, shape, element ? element : builder_.getI32Type()));
}

mlir::Value Entry::EarlierOutput(const char* port, const char* rows, int64_t columns) {
  return Port(port, vlm::kOutputAttr, TypeWithRows(rows, {kDynamic, columns}, builder_.getF32Type()));
}

void Entry::Return(llvm::ArrayRef<std::pair<std::string, mlir::Value>> outputs) {
  const auto values = llvm::to_vector(llvm::make_second_range(outputs));
  auto terminator = builder_.create<mlir::func::ReturnOp>(function_.getLoc(), values);
  function_.setType(builder_.getFunctionType(function_.getArgumentTypes(), terminator.getOperandTypes()));
  for (unsigned index = 0; index < outputs.size(); ++index) {
    function_.setResultAttr(index, vlm::kOutputAttr, builder_.getStringAttr(outputs[index].first));
  }
}

mlir::RankedTensorType TypeWithRows(const char* rows, llvm::ArrayRef<int64_t> shape, mlir::Type element) {
  return mlir::RankedTensorType::get(shape, element, vlm::RowsAttr::get(element.getContext(), rows, 0));
}

}  // namespace vlmc::models
