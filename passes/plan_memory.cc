// Places the arena's buffers, so that two share memory only if no step lies in the lifetimes of both.
//
//   launch (%a); launch (%a, %b); launch (%b, %c)      // 256 bytes each
// gives
//   %a at 0, %b at 256, %c at 0, plan.arena_bytes = 512

#include <algorithm>
#include <map>

#include "dialects/plan.h"
#include "passes/pass_base.h"
#include "passes/passes.h"
#include "support/math.h"

namespace vlmc {
namespace {

// First fit. Few buffers are live at once, so the search is short.
class Arena {
 public:
  int64_t Allocate(int64_t bytes) {
    const int64_t size = RoundUp(std::max<int64_t>(bytes, 1), plan::kBufferAlignment);
    int64_t offset = 0;
    for (const auto& [begin, end] : live_) {
      if (begin - offset >= size) break;
      offset = end;
    }
    live_[offset] = offset + size;
    peak_ = std::max(peak_, offset + size);
    return offset;
  }

  void Free(int64_t offset) { live_.erase(offset); }
  int64_t peak() const { return peak_; }

 private:
  std::map<int64_t, int64_t> live_;  // From begin to end.
  int64_t peak_ = 0;
};

llvm::SmallVector<plan::BufferOp> ArenaBuffersOf(mlir::Operation& step) {
  llvm::SmallVector<plan::BufferOp> buffers;
  for (const mlir::Value operand : step.getOperands()) {
    auto buffer = operand.getDefiningOp<plan::BufferOp>();
    if (buffer && buffer.getSpace() == plan::Space::arena) buffers.push_back(buffer);
  }
  return buffers;
}

struct PlanMemoryPass : PassBase<PlanMemoryPass> {
  static constexpr llvm::StringLiteral kName = "plan-memory";
  static constexpr llvm::StringLiteral kSummary = "Give each arena buffer its offset";

  static mlir::LogicalResult Run(mlir::func::FuncOp function) {
    for (plan::BufferOp buffer : llvm::make_early_inc_range(function.getOps<plan::BufferOp>())) {
      if (buffer->use_empty()) buffer.erase();
    }

    Arena arena;
    llvm::DenseMap<plan::BufferOp, unsigned> uses_left;
    for (mlir::Operation& step : function.front()) {
      llvm::SmallVector<plan::BufferOp> buffers = ArenaBuffersOf(step);
      for (plan::BufferOp buffer : buffers) {
        const auto [uses, is_new] = uses_left.try_emplace(buffer);
        if (!is_new) continue;
        uses->second = buffer.getResult().getNumUses();
        buffer.setOffset(arena.Allocate(buffer.getBytesAttr().getInt()));
      }
      for (plan::BufferOp buffer : buffers) {
        if (--uses_left[buffer] == 0) arena.Free(buffer.getOffsetAttr().getInt());
      }
    }
    function->setAttr(plan::kArenaBytesAttr, mlir::Builder(function).getI64IntegerAttr(arena.peak()));
    return mlir::success();
  }
};

}  // namespace

std::unique_ptr<mlir::Pass> CreatePlanMemoryPass() { return std::make_unique<PlanMemoryPass>(); }

}  // namespace vlmc
