// Rounds what tensor cores read, and sets the KV cache's type unless that is FP8. Everything else stays f32 or as it is
// stored.
//
//   %y = vlm.matmul %x, %w : (f32, f16)
// becomes, with dtype=bf16,
//   %y = vlm.matmul (vlm.cast %x), (vlm.cast %w) : (bf16, bf16)

#include "passes/pass_base.h"
#include "passes/passes.h"
#include "passes/rewriting.h"

namespace vlmc {
namespace {

mlir::Type ParseDtype(mlir::Builder builder, llvm::StringRef name) {
  if (name == "f32") return builder.getF32Type();
  if (name == "f16") return builder.getF16Type();
  if (name == "bf16") return builder.getBF16Type();
  return nullptr;
}

void RetypeCache(mlir::Value value, mlir::Type element) {
  const auto cache = llvm::dyn_cast<vlm::KvCacheType>(value.getType());
  if (cache && !vlm::IsFp8(cache.getElementType())) {
    value.setType(vlm::KvCacheType::get(value.getContext(), cache.getLayers(), cache.getHeads(), cache.getHeadSize(),
                                        cache.getPageTokens(), element));
  }
}

// Rows are rounded before they are joined, so that the kernel that makes them does it.
mlir::Value Round(mlir::OpBuilder builder, mlir::Value value, mlir::Type element) {
  const mlir::Type type = vlm::MatrixLike(value, vlm::ColumnsOf(value), element);
  auto join = value.getDefiningOp<vlm::JoinRowsOp>();
  if (!join) return vlm::CastOp::create(builder, value.getLoc(), type, value);
  return vlm::JoinRowsOp::create(builder, join.getLoc(), type, Round(builder, join.getInput(), element));
}

void RoundOperands(mlir::func::FuncOp function, mlir::Type element) {
  llvm::DenseMap<std::pair<mlir::Value, mlir::Type>, mlir::Value> casts;
  const auto round_to = [&](mlir::OpOperand& operand, mlir::Type type) {
    const mlir::Value value = operand.get();
    if (vlm::ElementTypeOf(value) == type) return;
    mlir::Value& cast = casts[{value, type}];
    if (!cast) cast = Round(mlir::OpBuilder(operand.getOwner()), value, type);
    operand.set(cast);
  };
  const auto round = [&](mlir::OpOperand& operand) { round_to(operand, element); };
  for (mlir::Operation& op : function.front()) {
    if (auto matmul = llvm::dyn_cast<vlm::MatmulOp>(op)) {
      if (!vlm::TakesFp8(matmul)) round(matmul.getInputMutable());
      if (vlm::IsConstant(matmul.getWeights())) round(matmul.getWeightsMutable());
    } else if (auto attention = llvm::dyn_cast<vlm::AttentionOp>(op)) {
      // FP8 keys widen to f16 in one instruction. Their scale has shrunk the queries, which are far from overflowing.
      const bool fp8 = vlm::IsFp8(attention.getCache().getType().getElementType());
      round_to(attention.getQueriesMutable(), fp8 ? mlir::Float16Type::get(op.getContext()) : element);
    } else if (llvm::isa<vlm::SpanAttentionOp, vlm::RoundToFp8Op>(op)) {
      round(op.getOpOperand(0));
    } else if (auto blend = llvm::dyn_cast<vlm::BlendRowsOp>(op); blend && !vlm::IsConstant(blend.getTable())) {
      // The experts' results are several times the size of the residual stream.
      round(blend.getTableMutable());
    } else if (auto gather = llvm::dyn_cast<vlm::GatherOp>(op); gather && vlm::IsConstant(gather.getSource())) {
      // An embedding is rounded like a weight, so that a head tied to it is the same constant.
      round(gather.getSourceMutable());
    }
  }
}

struct AssignDtypesPass : PassBase<AssignDtypesPass> {
  static constexpr llvm::StringLiteral kName = "vlm-assign-dtypes";
  static constexpr llvm::StringLiteral kSummary = "Set the type of matmul and attention operands and of the KV cache";

  Option<std::string> dtype{*this, "dtype", llvm::cl::desc("f32, bf16 or f16")};

  mlir::LogicalResult Run(mlir::func::FuncOp function) {
    const mlir::Type element = ParseDtype(mlir::Builder(function), dtype);
    if (!element) return function.emitError("dtype must be f32, bf16 or f16, but is '") << dtype.getValue() << "'";
    if (!element.isF32()) RoundOperands(function, element);
    for (const mlir::Value argument : function.getArguments()) RetypeCache(argument, element);
    for (mlir::Operation& op : function.front()) {
      if (llvm::isa<vlm::KvScratchOp, vlm::KvWriteOp>(op)) RetypeCache(op.getResult(0), element);
    }
    UpdateSignature(function);
    return mlir::success();
  }
};

}  // namespace

std::unique_ptr<mlir::Pass> CreateAssignDtypesPass(llvm::StringRef dtype) {
  auto pass = std::make_unique<AssignDtypesPass>();
  pass->dtype = dtype.str();
  return pass;
}

}  // namespace vlmc
