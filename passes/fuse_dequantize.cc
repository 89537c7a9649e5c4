// Makes each matmul the anchor of a fusion, together with its dequantize, so that weights stay packed in memory.
//
//   %w = vlm.dequantize %q, %s, %z
//   %y = vlm.matmul %x, %w
// becomes
//   %y = vlm.fusion prologue { yield %x }
//                   anchor(%input) { yield vlm.matmul %input, (vlm.dequantize %q, %s, %z) }
//                   epilogue(%sum) { yield %sum }

#include "passes/fusion.h"
#include "passes/pass_base.h"
#include "passes/passes.h"
#include "passes/rewriting.h"

namespace vlmc {
namespace {

struct FuseDequantizePass : PassBase<FuseDequantizePass> {
  static constexpr llvm::StringLiteral kName = "vlm-fuse-dequantize";
  static constexpr llvm::StringLiteral kSummary = "Wrap each matmul and its dequantize in a fusion";

  static mlir::LogicalResult Run(mlir::func::FuncOp function) {
    for (vlm::MatmulOp matmul : llvm::to_vector(function.getOps<vlm::MatmulOp>())) {
      WrapAnchor(matmul);
      if (auto dequantize = matmul.getWeights().getDefiningOp<vlm::DequantizeOp>()) {
        matmul.getWeightsMutable().set(mlir::OpBuilder(matmul).clone(*dequantize)->getResult(0));
      }
    }
    EraseDeadOps(function);
    auto left = function.getOps<vlm::DequantizeOp>();
    if (!left.empty()) return (*left.begin()).emitOpError("can only be used as the weights of a vlm.matmul");
    return mlir::success();
  }
};

}  // namespace

std::unique_ptr<mlir::Pass> CreateFuseDequantizePass() { return std::make_unique<FuseDequantizePass>(); }

}  // namespace vlmc
