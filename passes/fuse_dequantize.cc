// Makes each matmul the anchor of a fusion, together with its dequantize, so that weights stay packed in memory.
// A vlm.round_to_fp8 of its input joins it there too.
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

void TakeRounding(vlm::FusionOp fusion, vlm::MatmulOp matmul) {
  mlir::OpOperand& yielded = fusion.getPrologue().front().getTerminator()->getOpOperand(0);
  auto round = yielded.get().getDefiningOp<vlm::RoundToFp8Op>();
  if (!round) return;
  yielded.set(round.getInput());
  mlir::Value input = fusion.getAnchor().getArgument(0);
  input.setType(round.getInput().getType());
  mlir::Operation* copy = mlir::OpBuilder(matmul).clone(*round);
  copy->setOperand(0, input);
  matmul.getInputMutable().set(copy->getResult(0));
}

struct FuseDequantizePass : PassBase<FuseDequantizePass> {
  static constexpr llvm::StringLiteral kName = "vlm-fuse-dequantize";
  static constexpr llvm::StringLiteral kSummary = "Wrap each matmul and its dequantize in a fusion";

  static mlir::LogicalResult Run(mlir::func::FuncOp function) {
    for (vlm::MatmulOp matmul : llvm::to_vector(function.getOps<vlm::MatmulOp>())) {
      vlm::FusionOp fusion = WrapAnchor(matmul);
      TakeRounding(fusion, matmul);
      if (auto dequantize = matmul.getWeights().getDefiningOp<vlm::DequantizeOp>()) {
        matmul.getWeightsMutable().set(mlir::OpBuilder(matmul).clone(*dequantize)->getResult(0));
      }
    }
    EraseDeadOps(function);
    auto left = function.getOps<vlm::DequantizeOp>();
    if (!left.empty()) return (*left.begin()).emitOpError("can only be used as the weights of a vlm.matmul");
    auto rounds = function.getOps<vlm::RoundToFp8Op>();
    if (!rounds.empty()) return (*rounds.begin()).emitOpError("can only be used as the input of a vlm.matmul");
    return mlir::success();
  }
};

}  // namespace

std::unique_ptr<mlir::Pass> CreateFuseDequantizePass() { return std::make_unique<FuseDequantizePass>(); }

}  // namespace vlmc
