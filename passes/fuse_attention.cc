// Makes each attention the anchor of a fusion, with the elementwise ops that follow it as the epilogue.
//
//   %y = vlm.cast (vlm.attention %q, ...)
// becomes
//   %y = vlm.fusion prologue { yield %q }
//                   anchor(%queries) { yield vlm.attention %queries, ... }
//                   epilogue(%mix) { yield vlm.cast %mix }

#include "passes/fusion.h"
#include "passes/pass_base.h"
#include "passes/passes.h"

namespace vlmc {
namespace {

struct FuseAttentionPass : PassBase<FuseAttentionPass> {
  static constexpr llvm::StringLiteral kName = "vlm-fuse-attention";
  static constexpr llvm::StringLiteral kSummary = "Wrap each attention and the elementwise ops after it in a fusion";

  static mlir::LogicalResult Run(mlir::func::FuncOp function) {
    for (const vlm::AttentionOp attention : llvm::to_vector(function.getOps<vlm::AttentionOp>())) {
      GrowEpilogue(WrapAnchor(attention),
                   [](mlir::Operation* op) { return llvm::isa<vlm::UnaryOp, vlm::BinaryOp, vlm::CastOp>(op); });
    }
    return mlir::success();
  }
};

}  // namespace

std::unique_ptr<mlir::Pass> CreateFuseAttentionPass() { return std::make_unique<FuseAttentionPass>(); }

}  // namespace vlmc
