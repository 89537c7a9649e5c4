// Makes each attention the anchor of a fusion, with the elementwise ops that follow it as the epilogue.
//
//   %y = vlm.cast (vlm.attention %q, ...)
// becomes
//   %y = vlm.fusion prologue { yield %q }
//                   anchor(%queries) { yield vlm.attention %queries, ... }
//                   epilogue(%mix) { yield vlm.cast %mix }

#include "llvm/ADT/SmallVectorExtras.h"
#include "passes/fusion.h"
#include "passes/pass_base.h"
#include "passes/passes.h"

namespace vlmc {
namespace {

struct FuseAttentionPass : PassBase<FuseAttentionPass> {
  static constexpr llvm::StringLiteral kName = "vlm-fuse-attention";
  static constexpr llvm::StringLiteral kSummary = "Wrap each attention and the elementwise ops after it in a fusion";

  static mlir::LogicalResult Run(mlir::func::FuncOp function) {
    const auto attentions = llvm::filter_to_vector(llvm::make_pointer_range(function.front()),
                                                   llvm::IsaPred<vlm::AttentionOp, vlm::SpanAttentionOp>);
    for (mlir::Operation* attention : attentions) {
      GrowEpilogue(WrapAnchor(attention),
                   llvm::IsaPred<vlm::UnaryOp, vlm::BinaryOp, vlm::CastOp, vlm::QuantizeOp, vlm::OverlayOp>);
    }
    return mlir::success();
  }
};

}  // namespace

std::unique_ptr<mlir::Pass> CreateFuseAttentionPass() { return std::make_unique<FuseAttentionPass>(); }

}  // namespace vlmc
