// Makes one matmul of those that share an input and a weight format, such as q, k and v.
//
//   %gate = vlm.matmul %x, %a
//   %up = vlm.matmul %x, %b
// becomes
//   %both = vlm.matmul %x, (vlm.concat %a, %b)
//   %gate = vlm.slice %both {offset = 0}
//   %up = vlm.slice %both {offset = rows of %a}

#include <tuple>

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SmallVectorExtras.h"
#include "passes/pass_base.h"
#include "passes/passes.h"
#include "passes/rewriting.h"

namespace vlmc {
namespace {

// The input, its experts, the weights' element type and, if they are quantized, the scales' type and the group size.
using MergeKey = std::tuple<mlir::Value, mlir::Value, mlir::Type, mlir::Type, uint64_t>;

MergeKey KeyOf(vlm::MatmulOp matmul) {
  if (auto dequantize = matmul.getWeights().getDefiningOp<vlm::DequantizeOp>()) {
    return {matmul.getInput(), matmul.getExperts(), vlm::ElementTypeOf(dequantize.getValues()),
            vlm::ElementTypeOf(dequantize.getScales()), dequantize.getGroupSize()};
  }
  return {matmul.getInput(), matmul.getExperts(), vlm::ElementTypeOf(matmul.getWeights()), nullptr, 0};
}

// A later sibling's constants may be defined below the merged matmul, so it gets copies.
mlir::Value CopyConstant(mlir::OpBuilder& builder, mlir::Value constant) {
  mlir::Operation* copy = constant.getDefiningOp()->clone();
  for (mlir::OpOperand& operand : copy->getOpOperands()) operand.set(CopyConstant(builder, operand.get()));
  return builder.insert(copy)->getResult(0);
}

mlir::Value Concatenate(mlir::OpBuilder& builder, mlir::Location location, llvm::ArrayRef<mlir::Value> constants,
                        int64_t stacked) {
  llvm::SmallVector<mlir::Value> parts;
  int64_t rows = 0;
  for (const mlir::Value constant : constants) {
    parts.push_back(CopyConstant(builder, constant));
    rows += vlm::RowBoundOf(constant);
  }
  const auto type = mlir::RankedTensorType::get({rows, vlm::ColumnsOf(parts[0])}, vlm::ElementTypeOf(parts[0]));
  return vlm::ConcatOp::create(builder, location, type, parts, stacked);
}

mlir::Value MergeWeights(mlir::OpBuilder& builder, mlir::Location location, llvm::ArrayRef<mlir::Value> weights,
                         int64_t stacked) {
  auto first = weights.front().getDefiningOp<vlm::DequantizeOp>();
  if (!first) return Concatenate(builder, location, weights, stacked);

  llvm::SmallVector<mlir::Value> operands;
  for (unsigned index = 0; index < first->getNumOperands(); ++index) {
    const auto operand_of = [&](mlir::Value weight) { return weight.getDefiningOp()->getOperand(index); };
    operands.push_back(Concatenate(builder, location, llvm::map_to_vector(weights, operand_of), stacked));
  }
  return vlm::DequantizeOp::create(builder, location, vlm::TensorTypeOf(operands.front()).clone(builder.getF32Type()),
                                   operands, first->getAttrs());
}

void Merge(llvm::MutableArrayRef<vlm::MatmulOp> siblings) {
  mlir::OpBuilder builder(siblings.front());
  llvm::SmallVector<mlir::Location> locations;
  llvm::SmallVector<mlir::Value> weights;
  for (vlm::MatmulOp matmul : siblings) {
    locations.push_back(matmul.getLoc());
    weights.push_back(matmul.getWeights());
  }
  const mlir::Location location = builder.getFusedLoc(locations);
  const mlir::Value input = siblings.front().getInput();
  const int64_t stacked = siblings.front().getStacked();
  const mlir::Value all_weights = MergeWeights(builder, location, weights, stacked);
  const mlir::Type type = vlm::MatrixLike(input, vlm::RowBoundOf(all_weights) / stacked, builder.getF32Type());
  const mlir::Value merged =
      vlm::MatmulOp::create(builder, location, type, input, all_weights, siblings.front().getExperts());

  int64_t offset = 0;
  for (vlm::MatmulOp matmul : siblings) {
    matmul->replaceAllUsesWith(vlm::SliceOp::create(builder, matmul.getLoc(), matmul.getType(), merged, offset));
    offset += vlm::ColumnsOf(matmul);
  }
}

struct MergeMatmulsPass : PassBase<MergeMatmulsPass> {
  static constexpr llvm::StringLiteral kName = "vlm-merge-matmuls";
  static constexpr llvm::StringLiteral kSummary = "Merge matmuls that share an input and a weight format";

  static mlir::LogicalResult Run(mlir::func::FuncOp function) {
    llvm::MapVector<MergeKey, llvm::SmallVector<vlm::MatmulOp, 3>> families;
    for (const vlm::MatmulOp matmul : function.getOps<vlm::MatmulOp>()) families[KeyOf(matmul)].push_back(matmul);
    for (auto& [key, siblings] : families) {
      if (siblings.size() > 1) Merge(siblings);
    }
    EraseDeadOps(function);
    return mlir::success();
  }
};

}  // namespace

std::unique_ptr<mlir::Pass> CreateMergeMatmulsPass() { return std::make_unique<MergeMatmulsPass>(); }

}  // namespace vlmc
