// Gives each activation its row symbol and that symbol's limit, and checks the function's ports.
//
//   func @f(%x: tensor<?x64xf32, #vlm.rows<"n">>) attributes {vlm.limits = {n = 8}}
//     %y = vlm.unary relu %x : tensor<?x64xf32>
// becomes
//   func @f(%x: tensor<?x64xf32, #vlm.rows<"n", 8>>) attributes {vlm.limits = {n = 8}}
//     %y = vlm.unary relu %x : tensor<?x64xf32, #vlm.rows<"n", 8>>

#include "llvm/ADT/TypeSwitch.h"
#include "passes/pass_base.h"
#include "passes/passes.h"
#include "passes/rewriting.h"

namespace vlmc {
namespace {

// A vector or matrix in which only the rows may be dynamic.
bool HasStaticColumns(mlir::Type type) {
  const auto tensor = llvm::dyn_cast<mlir::RankedTensorType>(type);
  return tensor && (tensor.getRank() == 1 || (tensor.getRank() == 2 && !tensor.isDynamicDim(1)));
}

void SetRows(mlir::Value value, vlm::RowsAttr rows) { value.setType(vlm::TensorTypeOf(value).cloneWithEncoding(rows)); }

mlir::LogicalResult BoundArgument(mlir::func::FuncOp function, mlir::BlockArgument argument) {
  if (llvm::isa<vlm::KvCacheType>(argument.getType())) return mlir::success();
  const unsigned index = argument.getArgNumber();
  const auto error = [&] { return function.emitError("argument ") << index << " of @" << function.getName(); };
  if (!function.getArgAttrOfType<mlir::StringAttr>(index, vlm::kInputAttr) &&
      !function.getArgAttrOfType<mlir::StringAttr>(index, vlm::kOutputAttr)) {
    return error() << " is not the KV cache, so it needs a name in vlm.input or vlm.output";
  }
  if (!HasStaticColumns(argument.getType())) {
    return error() << " must be a vector or a matrix with static columns, but is " << argument.getType();
  }
  if (vlm::TensorTypeOf(argument).hasStaticShape()) return mlir::success();

  const vlm::RowsAttr rows = vlm::RowsOf(argument);
  if (!rows) return error() << " has dynamic rows, so it needs a #vlm.rows encoding";
  const int64_t limit = LimitOf(function, rows.getSymbol());
  if (limit <= 0) return error() << " has '" << rows.getSymbol() << "' rows, which need a positive limit in vlm.limits";
  SetRows(argument,
          vlm::RowsAttr::get(function.getContext(), rows.getSymbol(), limit * rows.getTimes(), rows.getTimes()));
  return mlir::success();
}

// The operand that has one row for each row of the op's activation, or null.
mlir::Value CompanionOf(mlir::Operation* op) {
  return llvm::TypeSwitch<mlir::Operation*, mlir::Value>(op)
      .Case([](vlm::BinaryOp binary) { return vlm::IsConstant(binary.getRhs()) ? mlir::Value() : binary.getRhs(); })
      .Case<vlm::MatmulOp, vlm::QuantizeOp, vlm::PermuteColumnsOp>([](auto each) { return each.getExperts(); })
      .Case([](vlm::OverlayOp overlay) { return overlay.getIndices(); })
      .Case([](vlm::BlendRowsOp blend) { return blend.getWeights(); })
      .Case([](vlm::RopeOp rope) { return rope.getTable(); })
      .Case([](vlm::KvWriteOp write) { return write.getSlots(); })
      .Case([](vlm::SpanAttentionOp attention) { return attention.getSpans(); })
      .Case([](vlm::SampleOp sample) { return sample.getSettings(); })
      .Default(mlir::Value());
}

// The result keeps its own symbol, whose limit has to cover the same memory as the input's.
mlir::LogicalResult BoundJoinedRows(vlm::JoinRowsOp join) {
  const vlm::RowsAttr declared = vlm::RowsOf(join);
  if (!declared || vlm::TensorTypeOf(join).hasStaticShape()) {
    return join.emitOpError("needs a result with dynamic rows and a #vlm.rows encoding, but has ") << join.getType();
  }
  const int64_t limit = LimitOf(join->getParentOfType<mlir::func::FuncOp>(), declared.getSymbol());
  const int64_t run = vlm::ColumnsOf(join) / vlm::ColumnsOf(join.getInput());
  const int64_t input_rows = vlm::RowBoundOf(join.getInput());
  if (input_rows % run != 0 || input_rows / run != limit) {
    return join.emitOpError("joins up to ") << input_rows << " rows in runs of " << run << ", but the limit of '"
                                            << declared.getSymbol() << "' in vlm.limits is " << limit;
  }
  SetRows(join, vlm::RowsAttr::get(join.getContext(), declared.getSymbol(), limit));
  return mlir::success();
}

// Each choice of an expert is a row.
void BoundChoices(vlm::RouteOp route, vlm::RowsAttr tokens) {
  const int64_t each = vlm::ColumnsOf(route.getRows());
  const auto choices =
      vlm::RowsAttr::get(route.getContext(), tokens.getSymbol(), tokens.getBound() * each, tokens.getTimes() * each);
  SetRows(route.getTokens(), choices);
  SetRows(route.getExperts(), choices);
  SetRows(route.getRows(), tokens);
  SetRows(route.getWeights(), tokens);
}

mlir::LogicalResult InferRows(mlir::Operation* op) {
  if (!llvm::isa_and_nonnull<vlm::VlmDialect>(op->getDialect()) || llvm::isa<vlm::FusionOp>(op)) {
    return op->emitOpError("is not an unfused op of the vlm dialect, so its shape cannot be inferred");
  }
  if (IsConstantOp(op) || llvm::isa<vlm::DequantizeOp>(op)) return mlir::success();

  const mlir::Value activation = ActivationOf(op);
  const vlm::RowsAttr rows = vlm::RowsOf(activation);
  if (!rows) return op->emitOpError("needs an operand with symbolic rows, but has ") << activation.getType();
  if (const mlir::Value companion = CompanionOf(op); companion && vlm::RowsOf(companion) != rows) {
    return op->emitOpError("needs operands with the same rows, but has ")
           << activation.getType() << " and " << companion.getType();
  }
  if (llvm::isa<vlm::KvScratchOp, vlm::KvWriteOp>(op)) return mlir::success();
  if (auto join = llvm::dyn_cast<vlm::JoinRowsOp>(op)) return BoundJoinedRows(join);
  if (auto route = llvm::dyn_cast<vlm::RouteOp>(op)) {
    BoundChoices(route, rows);
    return mlir::success();
  }

  const mlir::Value result = op->getResult(0);
  const vlm::RowsAttr declared = vlm::RowsOf(result);
  if (!HasStaticColumns(result.getType()) || vlm::TensorTypeOf(result).hasStaticShape() ||
      (declared && declared.getSymbol() != rows.getSymbol())) {
    return op->emitOpError("needs a result with '")
           << rows.getSymbol() << "' rows and static columns, but has " << result.getType();
  }
  SetRows(result, rows);
  return mlir::success();
}

// A result is computed straight into its port, so it has to be an activation with no other home.
mlir::LogicalResult CheckResults(mlir::func::FuncOp function) {
  llvm::DenseSet<mlir::Value> returned;
  for (mlir::OpOperand& result : function.front().getTerminator()->getOpOperands()) {
    const mlir::Value value = result.get();
    const unsigned index = result.getOperandNumber();
    const auto error = [&] { return function.emitError("result ") << index << " of @" << function.getName(); };
    if (!function.getResultAttrOfType<mlir::StringAttr>(index, vlm::kOutputAttr)) {
      return error() << " needs a name in vlm.output";
    }
    if (llvm::isa<mlir::BlockArgument>(value)) return error() << " is an argument; return a computed tensor";
    if (llvm::isa<vlm::KvCacheType>(value.getType())) return error() << " is the KV cache, which is updated in place";
    if (value.getDefiningOp<vlm::JoinRowsOp>()) return error() << " is a view of joined rows; return a computed tensor";
    if (!vlm::RowsOf(value)) return error() << " is a constant; return a computed tensor";
    if (!returned.insert(value).second) return error() << " is returned twice; give each tensor one name";
  }
  return mlir::success();
}

struct InferShapesPass : PassBase<InferShapesPass> {
  static constexpr llvm::StringLiteral kName = "vlm-infer-shapes";
  static constexpr llvm::StringLiteral kSummary = "Give each activation its row symbol and bound";

  static mlir::LogicalResult Run(mlir::func::FuncOp function) {
    if (!function->getAttrOfType<mlir::DictionaryAttr>(vlm::kLimitsAttr)) {
      return function.emitError("@") << function.getName() << " needs a vlm.limits dictionary";
    }
    for (const mlir::BlockArgument argument : function.getArguments()) {
      if (mlir::failed(BoundArgument(function, argument))) return mlir::failure();
    }
    for (mlir::Operation& op : function.front().without_terminator()) {
      if (mlir::failed(InferRows(&op))) return mlir::failure();
    }
    UpdateSignature(function);
    return CheckResults(function);
  }
};

}  // namespace

std::unique_ptr<mlir::Pass> CreateInferShapesPass() { return std::make_unique<InferShapesPass>(); }

}  // namespace vlmc
