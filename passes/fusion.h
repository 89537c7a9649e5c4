#pragma once

#include "dialects/vlm.h"

// How the fusion passes build fusions. What may go in one is each pass's own business.
namespace vlmc {

// Says whether an op joins the fusion. It is asked in program order, only about ops that can join without a cycle
// and need no member in memory, and a yes is final.
using Admit = llvm::function_ref<bool(mlir::Operation*)>;

// Whether the op reads other elements of this operand than its own, so that its fusion cannot also compute them.
bool IsReadFromMemory(mlir::OpOperand& operand);

// Replaces a matmul or attention by a fusion around it, whose prologue and epilogue pass their value through.
vlm::FusionOp WrapAnchor(mlir::Operation* anchor);

// Replaces a fusion whose epilogue passes through by one that has the admitted consumers there.
void GrowEpilogue(vlm::FusionOp fusion, Admit admit);

// Replaces `seed` by a row-wise fusion of it and the admitted ops: its consumers, and independent ops up to the first
// consumer that stays outside.
vlm::FusionOp GrowRowwise(mlir::Operation* seed, Admit admit);

// The function's fusions around a matmul.
llvm::SmallVector<vlm::FusionOp> MatmulFusions(mlir::func::FuncOp function);

// Gives `block` its own copy of each `vlm.feed_tokens` that a gather in it reads, and erases unused originals.
void CopyFedTokens(mlir::Block& block);

}  // namespace vlmc
