#pragma once

#include <cstdint>
#include <cstring>
#include <span>

#include "compiler/checkpoint/tensor_set.h"

namespace vlmc::checkpoint {

// Writes `count` columns of a stored matrix, from `first` on, as the rows of `out`. Its rows are read as elements of
// `element_bytes` (1, 2 or 4), whatever its type.
void TransposeColumns(const Tensor& matrix, int64_t element_bytes, int64_t first, int64_t count, uint8_t* out);

inline uint32_t WordAt(const Tensor& words, int64_t index) {
  uint32_t word = 0;
  std::memcpy(&word, &words.data[index * sizeof word], sizeof word);
  return word;
}

// Gives each nibble a byte, the low one first.
void SplitNibbles(std::span<const uint8_t> packed, uint8_t* out);

// Keeps the nibble of each byte that starts at bit `shift`.
void SelectNibbles(std::span<const uint8_t> packed, int shift, uint8_t* out);

// A stored matrix of floats with its axes swapped.
Weight Transposed(const Tensor& matrix);

inline uint8_t* AsUnsigned(std::span<std::byte> bytes) { return reinterpret_cast<uint8_t*>(bytes.data()); }

}  // namespace vlmc::checkpoint
