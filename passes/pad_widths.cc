// Widens a hidden layer whose rows a kernel cannot load in aligned pieces. The new columns are exactly 0.
//
//   %h = vlm.unary gelu (add (vlm.matmul %x, %up), %bias) : tensor<?x3420xf32>
//   %y = vlm.matmul %h, %down
// becomes
//   %h = vlm.unary gelu (add (vlm.matmul %x, (vlm.pad %up)), (vlm.pad %bias)) : tensor<?x3456xf32>
//   %y = vlm.matmul %h, (vlm.pad %down)

#include "llvm/ADT/SetVector.h"
#include "passes/pass_base.h"
#include "passes/passes.h"
#include "passes/rewriting.h"
#include "support/math.h"

namespace vlmc {
namespace {

constexpr int64_t kAlignedColumns = 8;  // 16 bytes of 16-bit elements.
constexpr int64_t kPaddedColumns = 64;  // A matmul loads so many at a time anyway, and rows then start cache lines.

using Web = llvm::SmallSetVector<mlir::Operation*, 8>;

bool KeepsZeros(mlir::Operation* op) {
  if (auto unary = llvm::dyn_cast<vlm::UnaryOp>(op)) {
    return unary.getKind() != vlm::UnaryKind::sigmoid && unary.getKind() != vlm::UnaryKind::exp;
  }
  if (auto binary = llvm::dyn_cast<vlm::BinaryOp>(op)) return binary.getKind() != vlm::BinaryKind::div;
  if (auto quantize = llvm::dyn_cast<vlm::QuantizeOp>(op)) return vlm::ColumnsOf(quantize.getScales()) == 1;
  return llvm::isa<vlm::CastOp, vlm::RoundToFp8Op>(op);
}

// The ops that make the input of `reader`, back to other matmuls. Empty if they cannot all be widened.
Web WebOf(vlm::MatmulOp reader) {
  Web web;
  llvm::SmallVector<mlir::Value> values = {reader.getInput()};
  while (!values.empty()) {
    const mlir::Value value = values.pop_back_val();
    if (vlm::TensorTypeOf(value).getRank() == 1) continue;  // A bias or a scale.
    mlir::Operation* op = value.getDefiningOp();
    auto matmul = llvm::dyn_cast_or_null<vlm::MatmulOp>(op);
    if (op == nullptr || !(matmul ? !matmul.getExperts() : KeepsZeros(op))) return {};
    if (web.insert(op) && KeepsZeros(op)) llvm::append_range(values, op->getOperands());
  }
  const auto follows = [&](mlir::Operation* user) {
    return user == reader || (web.contains(user) && KeepsZeros(user));
  };
  const auto is_private = [&](mlir::Operation* op) { return llvm::all_of(op->getUsers(), follows); };
  return llvm::all_of(web, is_private) ? web : Web();
}

mlir::Value Pad(mlir::OpBuilder& builder, mlir::Value constant, llvm::ArrayRef<int64_t> shape) {
  const mlir::RankedTensorType type = vlm::TensorTypeOf(constant);
  if (type.getShape() == shape) return constant;
  return vlm::PadOp::create(builder, constant.getLoc(), type.clone(shape), constant);
}

// A group that is a whole row stays one.
template <typename Op>
int64_t WidenedGroup(Op op, int64_t columns) {
  const int64_t size = op.getGroupSizeAttr().getInt();
  return size >= vlm::ColumnsOf(op) ? std::max(size, columns) : size;
}

// New rows of quantized weights are 0. New columns may only be finite, which is enough against inputs of 0.
void PadWeights(vlm::MatmulOp matmul, int64_t rows, int64_t columns) {
  mlir::OpBuilder builder(matmul);
  auto dequantize = matmul.getWeights().getDefiningOp<vlm::DequantizeOp>();
  if (!dequantize) return matmul.getWeightsMutable().set(Pad(builder, matmul.getWeights(), {rows, columns}));

  const int64_t group_size = WidenedGroup(dequantize, columns);
  const int64_t groups = CeilDiv(columns, group_size);
  const mlir::Value values = Pad(builder, dequantize.getValues(), {rows, columns});
  const mlir::Value scales = Pad(builder, dequantize.getScales(), {rows, groups});
  const mlir::Value zeros = dequantize.getZeros() ? Pad(builder, dequantize.getZeros(), {rows, groups}) : nullptr;
  matmul.getWeightsMutable().set(vlm::DequantizeOp::create(
      builder, dequantize.getLoc(), dequantize.getType().clone({rows, columns}), values, scales, zeros, group_size));
}

void Widen(mlir::Operation* op, int64_t columns) {
  if (auto matmul = llvm::dyn_cast<vlm::MatmulOp>(op)) {
    PadWeights(matmul, columns, vlm::ColumnsOf(matmul.getWeights()));
  } else if (auto binary = llvm::dyn_cast<vlm::BinaryOp>(op); binary && vlm::IsConstant(binary.getRhs())) {
    mlir::OpBuilder builder(op);
    binary.getRhsMutable().set(Pad(builder, binary.getRhs(), {columns}));
  } else if (auto round = llvm::dyn_cast<vlm::RoundToFp8Op>(op)) {
    round.setGroupSize(WidenedGroup(round, columns));
  }
  mlir::Value result = op->getResult(0);
  result.setType(vlm::MatrixLike(result, columns, vlm::ElementTypeOf(result)));
}

struct PadWidthsPass : PassBase<PadWidthsPass> {
  static constexpr llvm::StringLiteral kName = "vlm-pad-widths";
  static constexpr llvm::StringLiteral kSummary = "Pad hidden layers of unaligned widths with zeros";

  static mlir::LogicalResult Run(mlir::func::FuncOp function) {
    for (vlm::MatmulOp reader : function.getOps<vlm::MatmulOp>()) {
      const int64_t depth = vlm::ColumnsOf(reader.getInput());
      if (depth % (vlm::TakesFp8(reader) ? 2 * kAlignedColumns : kAlignedColumns) == 0) continue;
      const Web web = WebOf(reader);
      if (web.empty()) continue;
      const int64_t padded = RoundUp(depth, kPaddedColumns);
      for (mlir::Operation* op : web) Widen(op, padded);
      PadWeights(reader, vlm::RowBoundOf(reader.getWeights()), padded);
    }
    EraseDeadOps(function);
    return mlir::success();
  }
};

}  // namespace

std::unique_ptr<mlir::Pass> CreatePadWidthsPass() { return std::make_unique<PadWidthsPass>(); }

}  // namespace vlmc
