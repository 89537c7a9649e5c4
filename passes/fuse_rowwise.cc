// Puts the ops that no anchor took into row-wise fusions, each as large as one kernel can be. Afterwards a function
// holds only constants, fusions, the ops that name memory, `vlm.route`, `vlm.sample` and its return.
//
//   %q = vlm.cast (vlm.rope (vlm.rms_norm %a), %table)
//   %c = vlm.kv_write key %cache, (vlm.rope (vlm.rms_norm %b), %table)
// becomes
//   %q, %c = vlm.fusion epilogue { the same six ops }
//
// The kernel cuts each row into runs of one size. For each run of an output it first takes the sums that its norm
// needs, and then computes the elements.

#include <optional>

#include "passes/fusion.h"
#include "passes/pass_base.h"
#include "passes/passes.h"
#include "passes/rewriting.h"

namespace vlmc {
namespace {

// `vlm.feed_tokens` is not among them: it follows the gathers that read it.
bool IsRowwise(mlir::Operation* op) {
  return llvm::isa<vlm::CastOp, vlm::QuantizeOp, vlm::UnaryOp, vlm::BinaryOp, vlm::SliceOp, vlm::PermuteColumnsOp,
                   vlm::GatherOp, vlm::OverlayOp, vlm::BlendRowsOp, vlm::RmsNormOp, vlm::LayerNormOp, vlm::RopeTableOp,
                   vlm::RopeOp, vlm::KvWriteOp>(op) &&
         !IsConstantOp(op);
}

bool IsNorm(mlir::Operation* op) { return llvm::isa<vlm::RmsNormOp, vlm::LayerNormOp>(op); }

// What the ops of one fusion have to agree on.
struct Layout {
  vlm::RowsAttr rows;
  int64_t run = 0;  // The size of its norms and ropes, or 0 if it has none.
  std::optional<mlir::OperationName> norm_kind;
  bool by_head = false;
  bool permutes = false;
  bool stands_alone = false;
};

Layout LayoutOf(mlir::Operation* op) {
  Layout layout = {.rows = vlm::RowsOf(ActivationOf(op)),
                   .permutes = llvm::isa<vlm::PermuteColumnsOp>(op),
                   .stands_alone = llvm::isa<vlm::RopeTableOp>(op)};
  if (IsNorm(op)) {
    layout.run = vlm::ColumnsOf(op->getOperand(1));
    layout.norm_kind = op->getName();
    layout.by_head = layout.run != vlm::ColumnsOf(op->getResult(0));
  } else if (auto rope = llvm::dyn_cast<vlm::RopeOp>(op)) {
    layout.run = vlm::ColumnsOf(rope.getTable());
    layout.by_head = true;
  }
  return layout;
}

std::optional<Layout> Joined(Layout left, const Layout& right) {
  if (left.stands_alone || right.stands_alone || left.rows != right.rows) return std::nullopt;
  if (left.run != 0 && right.run != 0 && left.run != right.run) return std::nullopt;
  if (left.norm_kind && right.norm_kind && left.norm_kind != right.norm_kind) return std::nullopt;
  left.run = std::max(left.run, right.run);
  if (right.norm_kind) left.norm_kind = right.norm_kind;
  left.by_head |= right.by_head;
  left.permutes |= right.permutes;
  if (left.by_head && left.permutes) return std::nullopt;
  return left;
}

// The norm and the ropes of the fusion that a value depends on.
struct Ancestry {
  mlir::Operation* norm = nullptr;
  bool rotated = false;
};

class RowwiseRules {
 public:
  explicit RowwiseRules(mlir::Operation* seed) : layout_(LayoutOf(seed)) { Record(seed, {}); }

  bool Admit(mlir::Operation* op) {
    if (!IsRowwise(op)) return false;
    const std::optional<Layout> layout = Joined(layout_, LayoutOf(op));
    const std::optional<Ancestry> inherited = Inherited(op);
    if (!layout || !inherited) return false;
    // A norm would need a second reduction, and a slice would shift the runs.
    const bool follows_run = inherited->norm != nullptr || inherited->rotated;
    if (follows_run && (IsNorm(op) || llvm::isa<vlm::SliceOp>(op))) return false;
    layout_ = *layout;
    Record(op, *inherited);
    return true;
  }

 private:
  // Nothing if the operands depend on two norms.
  std::optional<Ancestry> Inherited(mlir::Operation* op) const {
    Ancestry all;
    for (const mlir::Value operand : op->getOperands()) {
      const Ancestry one = members_.lookup(operand);
      if (all.norm != nullptr && one.norm != nullptr && all.norm != one.norm) return std::nullopt;
      if (one.norm != nullptr) all.norm = one.norm;
      all.rotated |= one.rotated;
    }
    return all;
  }

  void Record(mlir::Operation* op, Ancestry ancestry) {
    if (llvm::isa<vlm::KvWriteOp>(op)) return;  // The cache orders writes, but carries no data between them.
    if (IsNorm(op)) ancestry.norm = op;
    ancestry.rotated |= llvm::isa<vlm::RopeOp>(op);
    members_[op->getResult(0)] = ancestry;
  }

  Layout layout_;
  llvm::SmallDenseMap<mlir::Value, Ancestry, 16> members_;
};

mlir::LogicalResult CheckAllFused(mlir::func::FuncOp function) {
  for (mlir::Operation& op : function.front().without_terminator()) {
    if (llvm::isa<vlm::FusionOp, vlm::JoinRowsOp, vlm::KvScratchOp, vlm::RouteOp, vlm::SampleOp>(op) ||
        IsConstantOp(&op))
      continue;
    if (llvm::isa<vlm::FeedTokensOp>(op)) return op.emitOpError("can only be used as the indices of a vlm.gather");
    return op.emitOpError("is not row-wise; run vlm-fuse-dequantize and vlm-fuse-attention first");
  }
  return mlir::success();
}

struct FuseRowwisePass : PassBase<FuseRowwisePass> {
  static constexpr llvm::StringLiteral kName = "vlm-fuse-rowwise";
  static constexpr llvm::StringLiteral kSummary = "Put the remaining ops into row-wise fusions";

  static mlir::LogicalResult Run(mlir::func::FuncOp function) {
    EraseDeadOps(function);
    mlir::Block& body = function.front();
    llvm::SmallVector<vlm::FusionOp> fusions;
    for (mlir::Operation* op = &body.front(); op != nullptr;) {
      if (!IsRowwise(op)) {
        op = op->getNextNode();
        continue;
      }
      mlir::Operation* above = op->getPrevNode();  // Ops below may move, but this one stays.
      RowwiseRules rules(op);
      fusions.push_back(GrowRowwise(op, [&](mlir::Operation* next) { return rules.Admit(next); }));
      op = above != nullptr ? above->getNextNode() : &body.front();
    }
    for (vlm::FusionOp fusion : fusions) CopyFedTokens(fusion.getEpilogue().front());
    return CheckAllFused(function);
  }
};

}  // namespace

std::unique_ptr<mlir::Pass> CreateFuseRowwisePass() { return std::make_unique<FuseRowwisePass>(); }

}  // namespace vlmc
