// Moves the ops that make a small matmul's input into its prologue, where each block of the kernel repeats them.
// An input that is rounded to FP8 takes them at any size, for the kernel that finds its scales.
//
//   %n = vlm.cast (vlm.rms_norm %x, %gain)
//   %y = vlm.fusion prologue { yield %n } ...
// becomes
//   %y = vlm.fusion prologue { yield vlm.cast (vlm.rms_norm %x, %gain) } ...

#include "passes/fusion.h"
#include "passes/pass_base.h"
#include "passes/passes.h"
#include "passes/rewriting.h"

namespace vlmc {
namespace {

bool OnlyFeeds(mlir::Operation* op, mlir::Block& prologue) {
  return llvm::all_of(op->getUses(), [&](mlir::OpOperand& use) {
    return use.getOwner()->getBlock() == &prologue && !IsReadFromMemory(use);
  });
}

bool CanRunIn(mlir::Operation* op, mlir::Block& prologue) {
  if (auto norm = llvm::dyn_cast<vlm::RmsNormOp>(op)) {
    return vlm::ColumnsOf(norm.getGain()) == vlm::ColumnsOf(norm) && prologue.getOps<vlm::RmsNormOp>().empty();
  }
  return llvm::isa<vlm::CastOp, vlm::QuantizeOp, vlm::UnaryOp, vlm::BinaryOp, vlm::PermuteColumnsOp, vlm::GatherOp,
                   vlm::OverlayOp, vlm::BlendRowsOp>(op) &&
         !IsConstantOp(op);
}

void GrowPrologue(mlir::Block& prologue) {
  // A value with several users comes up once for each, and moves when the last of them has.
  llvm::SmallVector<mlir::Value> inputs(prologue.getTerminator()->getOperands());
  while (!inputs.empty()) {
    mlir::Operation* op = inputs.pop_back_val().getDefiningOp();
    if (op == nullptr || op->getBlock() == &prologue || !CanRunIn(op, prologue) || !OnlyFeeds(op, prologue)) continue;
    op->moveBefore(&prologue.front());
    llvm::append_range(inputs, op->getOperands());
  }
  CopyFedTokens(prologue);
}

struct FuseProloguesPass : PassBase<FuseProloguesPass> {
  static constexpr llvm::StringLiteral kName = "vlm-fuse-prologues";
  static constexpr llvm::StringLiteral kSummary = "Move the producers of each small matmul's input into its prologue";

  Option<int64_t> rows{*this, "rows", llvm::cl::desc("The most rows of an input that takes a prologue")};
  Option<int64_t> elements{*this, "elements", llvm::cl::desc("The most elements of such an input")};

  mlir::LogicalResult Run(mlir::func::FuncOp function) {
    for (vlm::FusionOp fusion : MatmulFusions(function)) {
      const mlir::Value input = fusion.getAnchor().getArgument(0);
      // Each expert's row has blocks of its own, so it is tokens that count.
      const int64_t bound = vlm::TokenBoundOf(input);
      if ((bound > 0 && bound <= rows && vlm::ColumnsOf(input) <= elements / bound) ||
          !fusion.getAnchor().getOps<vlm::RoundToFp8Op>().empty()) {
        GrowPrologue(fusion.getPrologue().front());
      }
    }
    return mlir::success();
  }
};

}  // namespace

std::unique_ptr<mlir::Pass> CreateFuseProloguesPass(int64_t rows, int64_t elements) {
  auto pass = std::make_unique<FuseProloguesPass>();
  pass->rows = rows;
  pass->elements = elements;
  return pass;
}

}  // namespace vlmc
