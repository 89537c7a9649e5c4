#include "codegen/cuda/lowering.h"

#include "support/status.h"

namespace vlmc {

absl::StatusOr<mlir::Value> Lowering::StoredInput() {
  mlir::Operation* yield = fusion.getPrologue().front().getTerminator();
  if (yield->getPrevNode() != nullptr) return Invalid("only a matmul of a few rows can have a prologue");
  return yield->getOperand(0);
}

absl::StatusOr<ColumnPairs> Lowering::PairEpilogue() {
  constexpr int64_t kTilePairs = 8;
  ASSIGN_OR_RETURN(ColumnPairs pairs, PairColumns(fusion.getEpilogue(), kTilePairs));
  if (pairs.norm_size != 0) return Invalid("an epilogue cannot hold a norm");
  return pairs;
}

}  // namespace vlmc
