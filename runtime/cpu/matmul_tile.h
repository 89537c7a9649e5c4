#pragma once

// The Highway kernels behind matmul.h.

#include <cstddef>
#include <cstdint>

#include "plan/cpu_layout.h"

namespace vlmc::cpu {

inline constexpr int64_t kTileRows = 12;
inline constexpr int64_t kBlockSlices = 4;
inline constexpr int64_t kBlockColumns = kBlockSlices * kSliceColumns;

// Up to kBlockColumns inputs of one group, rounded to multiples of `scale`.
struct Int8Block {
  int8_t values[kBlockColumns];
  float scale;
  float sum;  // Of `values`, to take the weights' zero out.
};

// How a tile's input is stored: [slice][row][kSliceColumns] of a float type, or [block][row] of Int8Block.
enum class TileInput : uint8_t { kF32, kBf16, kInt8 };

// The product of up to kTileRows rows of input and one panel of weights.
struct Tile {
  const WeightLayout* layout;
  const std::byte* panel;
  TileInput format;
  const std::byte* input;
  int64_t rows;
  float* result;    // Its rows are `layout->rows` apart.
  int64_t outputs;  // The panel's rows that are not padding.
};

// Each output is one chain of sums along the row, so its bits do not depend on the other rows.
void MultiplyTile(const Tile& tile);

// Whether this processor multiplies bf16 as it is. TileInput::kBf16 needs that, and bf16 weights.
bool HasBf16Products();

// Rounds one row, given with each group padded to whole slices. Its blocks are `stride` apart.
void RoundToInt8(const WeightLayout& layout, const float* padded, Int8Block* blocks, int64_t stride);

}  // namespace vlmc::cpu
