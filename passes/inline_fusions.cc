// Puts the ops of each fusion back in the function, for a target that runs them one by one. A dequantize ends directly
// before its matmul, where that target takes the two as one step.
//
//   %y = vlm.fusion prologue { yield a %x } anchor(%p) { yield b %p } epilogue(%q) { yield c %q }
// becomes
//   %y = c (b (a %x))

#include "passes/pass_base.h"
#include "passes/passes.h"

namespace vlmc {
namespace {

void Inline(vlm::FusionOp fusion) {
  llvm::SmallVector<mlir::Value> yielded;
  for (mlir::Region& region : fusion->getRegions()) {
    if (region.empty()) continue;
    mlir::Block& block = region.front();
    for (auto [argument, value] : llvm::zip_equal(block.getArguments(), yielded)) argument.replaceAllUsesWith(value);
    yielded = block.getTerminator()->getOperands();
    for (mlir::Operation& op : llvm::make_early_inc_range(block.without_terminator())) op.moveBefore(fusion);
  }
  fusion->replaceAllUsesWith(yielded);
  fusion.erase();
}

struct InlineFusionsPass : PassBase<InlineFusionsPass> {
  static constexpr llvm::StringLiteral kName = "vlm-inline-fusions";
  static constexpr llvm::StringLiteral kSummary = "Replace each fusion by its ops";

  static mlir::LogicalResult Run(mlir::func::FuncOp function) {
    for (const vlm::FusionOp fusion : llvm::to_vector(function.getOps<vlm::FusionOp>())) Inline(fusion);
    return mlir::success();
  }
};

}  // namespace

std::unique_ptr<mlir::Pass> CreateInlineFusionsPass() { return std::make_unique<InlineFusionsPass>(); }

}  // namespace vlmc
