#include "codegen/cuda/column_pairs.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_join.h"
#include "support/math.h"
#include "support/status.h"

namespace vlmc {
namespace {

// Walks from a result back to the region's inputs, noting what the pairing must allow for.
class Tracer {
 public:
  Tracer(mlir::Region& region, Segment& segment) : region_(region), segment_(segment) {}

  // `shifted` is set below a slice or a permutation, where columns are no longer the result's own.
  absl::Status Trace(mlir::Value value, int64_t offset, bool shifted, bool inside_norm) {
    if (value.getParentRegion() != &region_) return absl::OkStatus();
    if (!seen_.emplace(value.getAsOpaquePointer(), offset, shifted, inside_norm).second) return absl::OkStatus();
    mlir::Operation* op = value.getDefiningOp();
    if (op == nullptr) {
      if (!llvm::is_contained(segment_.anchor_offsets, offset)) segment_.anchor_offsets.push_back(offset);
      return absl::OkStatus();
    }
    if (auto slice = llvm::dyn_cast<vlm::SliceOp>(op)) {
      return Trace(slice.getInput(), offset + static_cast<int64_t>(slice.getOffset()), true, inside_norm);
    }
    if (auto permute = llvm::dyn_cast<vlm::PermuteColumnsOp>(op)) {
      if (region_.getNumArguments() > 0) return Invalid("an epilogue cannot permute columns");
      return Trace(permute.getInput(), 0, true, inside_norm);
    }
    if (auto rope = llvm::dyn_cast<vlm::RopeOp>(op)) {
      const int64_t half = vlm::ColumnsOf(rope.getTable()) / 2;
      if (shifted || (segment_.rope_half != 0 && segment_.rope_half != half)) {
        return Invalid("a fused rope must keep its columns, and have one head size");
      }
      segment_.rope_half = half;
    }
    if (llvm::isa<vlm::RmsNormOp, vlm::LayerNormOp>(op)) {
      const int64_t columns = vlm::ColumnsOf(value);
      const int64_t size = vlm::ColumnsOf(op->getOperand(1));
      if (inside_norm || (segment_.norm != nullptr && segment_.norm != op) || columns != segment_.width ||
          (size != columns && (shifted || size % 2 != 0))) {
        return Invalid("a fused result can have one norm, over its whole rows or over heads of an even size");
      }
      segment_.norm = op;
      inside_norm = true;
    }
    for (const mlir::Value operand : op->getOperands()) RETURN_IF_ERROR(Trace(operand, offset, shifted, inside_norm));
    return absl::OkStatus();
  }

 private:
  mlir::Region& region_;
  Segment& segment_;
  std::set<std::tuple<void*, int64_t, bool, bool>> seen_;
};

std::vector<mlir::OpOperand*> ResultsOf(mlir::Region& region) {
  std::vector<mlir::OpOperand*> results;
  for (mlir::OpOperand& yielded : region.front().getTerminator()->getOpOperands()) {
    if (!llvm::isa<vlm::KvCacheType>(yielded.get().getType())) results.push_back(&yielded);
  }
  for (vlm::KvWriteOp write : region.getOps<vlm::KvWriteOp>()) results.push_back(&write.getInputMutable());
  return results;
}

}  // namespace

std::optional<std::array<int64_t, 2>> ColumnPairs::AnchorColumns(int64_t pair) const {
  for (const Segment& segment : segments) {
    if (pair < segment.begin || pair >= segment.end() || segment.anchor_offsets.empty()) continue;
    const int64_t index = pair - segment.begin;
    const int64_t offset = segment.anchor_offsets.front();
    if (segment.one_column()) return {{offset + index, segment.anchor_offsets.back() + index}};
    if (segment.rope_half == 0) return {{offset + 2 * index, offset + std::min(2 * index + 1, segment.width - 1)}};
    const int64_t first = offset + index + index / segment.rope_half * segment.rope_half;
    return {{first, first + segment.rope_half}};
  }
  return std::nullopt;
}

std::string ColumnPairs::Key() const {
  return absl::StrJoin(segments, ", ", [](std::string* out, const Segment& segment) {
    absl::StrAppend(out, segment.width, " from ", absl::StrJoin(segment.anchor_offsets, " and "), " by ",
                    segment.rope_half);
  });
}

ColumnPairs PlainPairs(int64_t width) { return {.segments = {{.width = width, .anchor_offsets = {0}}}}; }

absl::StatusOr<ColumnPairs> PairColumns(mlir::Region& region, int64_t alignment) {
  ColumnPairs pairs;
  for (mlir::OpOperand* result : ResultsOf(region)) {
    Segment segment{.width = vlm::ColumnsOf(result->get())};
    RETURN_IF_ERROR(Tracer(region, segment).Trace(result->get(), 0, false, false));
    std::ranges::sort(segment.anchor_offsets);
    if (segment.anchor_offsets.size() > (segment.rope_half == 0 ? 2 : 1)) {
      return Invalid("a result of an epilogue can read two of the anchor's columns at most");
    }
    if (segment.norm != nullptr) {
      const int64_t size = vlm::ColumnsOf(segment.norm->getOperand(1));
      const bool centres = llvm::isa<vlm::LayerNormOp>(segment.norm);
      if ((pairs.norm_size != 0 && (pairs.norm_size != size || pairs.centres != centres)) ||
          (segment.rope_half != 0 && size % (2 * segment.rope_half) != 0)) {
        return Invalid("the norms and ropes of a fusion must have one size and kind");
      }
      pairs.norm_size = size;
      pairs.centres = centres;
    }
    auto same = std::ranges::find_if(pairs.segments, [&](const Segment& other) {
      return std::tie(other.width, other.rope_half, other.anchor_offsets, other.norm) ==
             std::tie(segment.width, segment.rope_half, segment.anchor_offsets, segment.norm);
    });
    if (same == pairs.segments.end()) same = pairs.segments.insert(same, std::move(segment));
    same->results.push_back(result);
  }
  if (pairs.segments.empty()) return Invalid("a fusion must have a result");

  std::ranges::stable_sort(pairs.segments, {}, &Segment::anchor_offsets);
  int64_t end = 0;
  for (Segment& segment : pairs.segments) {
    segment.begin = RoundUp(end, pairs.norm_size != 0 ? pairs.norm_pairs() : alignment);
    end = segment.end();
  }
  return pairs;
}

}  // namespace vlmc
