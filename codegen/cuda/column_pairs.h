#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "dialects/vlm.h"

namespace vlmc {

// Results of a region that are computed together, a pair of columns at a time. Pairs are chosen so that the two values
// that an op needs, such as the halves that rope rotates or a gate and its up projection, meet in one thread.
struct Segment {
  int64_t width = 0;      // Columns of each result.
  int64_t rope_half = 0;  // If not 0, a pair is columns this far apart in a head; otherwise neighbours.
  // Where the anchor's output is read, for column 0. With two offsets a pair is one result column, read at both.
  std::vector<int64_t> anchor_offsets;
  mlir::Operation* norm = nullptr;  // Either kind: its operands are the input and the gain.
  // Uses of the results: operands of the yield, and inputs of KV writes.
  std::vector<mlir::OpOperand*> results;
  int64_t begin = 0;  // The first pair.

  bool one_column() const { return anchor_offsets.size() == 2; }
  int64_t pairs() const { return one_column() ? width : (width + 1) / 2; }
  int64_t end() const { return begin + pairs(); }
};

// How a region's work is numbered. For a matmul this is also the order of its packed weights.
struct ColumnPairs {
  std::vector<Segment> segments;
  int64_t norm_size = 0;  // The columns that a norm covers, or 0.
  bool centres = false;   // Whether that is a layer norm.

  int64_t norm_pairs() const { return (norm_size + 1) / 2; }

  int64_t end() const { return segments.back().end(); }
  // The anchor's columns that a pair reads; none for padding.
  std::optional<std::array<int64_t, 2>> AnchorColumns(int64_t pair) const;
  // Equal where AnchorColumns is.
  std::string Key() const;
};

// Pairs of neighbours, as a region with no ops has them.
ColumnPairs PlainPairs(int64_t width);

// Segments start at multiples of `alignment`, or of `norm_pairs` if there is a norm.
absl::StatusOr<ColumnPairs> PairColumns(mlir::Region& region, int64_t alignment);

}  // namespace vlmc
