// Notes whether 32 bits can index each activation of a function, by the bounds that `vlm-infer-shapes` proved.
// Weights and the KV cache are not activations: offsets into them always have 64 bits.
//
//   func @f(%x: tensor<?x65536xf32, #vlm.rows<"n", 65536>>)
// becomes
//   func @f(%x: tensor<?x65536xf32, #vlm.rows<"n", 65536>>) attributes {vlm.index_bits = 64}

#include <limits>

#include "dialects/vlm.h"
#include "passes/pass_base.h"
#include "passes/passes.h"

namespace vlmc {
namespace {

bool NeedsLongIndices(mlir::Value value) {
  const auto type = llvm::dyn_cast<mlir::RankedTensorType>(value.getType());
  return type && type.getRank() == 2 && vlm::RowsOf(value) &&
         vlm::RowBoundOf(value) * vlm::ColumnsOf(value) > std::numeric_limits<int32_t>::max();
}

struct PickIndexWidthPass : PassBase<PickIndexWidthPass> {
  static constexpr llvm::StringLiteral kName = "vlm-pick-index-width";
  static constexpr llvm::StringLiteral kSummary = "Pick 32 or 64 bits for indices into activations";

  static mlir::LogicalResult Run(mlir::func::FuncOp function) {
    const auto makes_one = [](mlir::Operation& op) { return llvm::any_of(op.getResults(), NeedsLongIndices); };
    const bool wide =
        llvm::any_of(function.getArguments(), NeedsLongIndices) || llvm::any_of(function.front(), makes_one);
    function->setAttr(vlm::kIndexBitsAttr, mlir::Builder(function).getI64IntegerAttr(wide ? 64 : 32));
    return mlir::success();
  }
};

}  // namespace

std::unique_ptr<mlir::Pass> CreatePickIndexWidthPass() { return std::make_unique<PickIndexWidthPass>(); }

}  // namespace vlmc
