#include "compiler/checkpoint/unpack.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace vlmc::checkpoint {
namespace {

// Memory bounds these loops, so the 16-byte vectors that every processor has are enough.
constexpr int64_t kVectorBytes = 16;
constexpr int64_t kLineBytes = 64;
using Vector = uint8_t __attribute__((vector_size(kVectorBytes)));

Vector Load(const uint8_t* from) {
  Vector vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}

void Store(Vector vector, uint8_t* to) { std::memcpy(to, &vector, sizeof vector); }

// Alternates the `kSize`-byte elements of one half of `a` with those of `b`.
template <int kSize, int kHalf, int... kByte>
Vector Zip(Vector a, Vector b, std::integer_sequence<int, kByte...>) {
  return __builtin_shufflevector(
      a, b,
      (kByte / kSize % 2 * kVectorBytes + kHalf * kVectorBytes / 2 + kByte / kSize / 2 * kSize + kByte % kSize)...);
}

template <int kSize, int kHalf>
Vector Zip(Vector a, Vector b) {
  return Zip<kSize, kHalf>(a, b, std::make_integer_sequence<int, kVectorBytes>());
}

// Transposes a square of one vector a side. Each round of zips rotates an element's index by one bit.
template <int kSize>
void TransposeSquare(const uint8_t* in, int64_t in_stride, uint8_t* out, int64_t out_stride) {
  constexpr int64_t kSide = kVectorBytes / kSize;
  std::array<Vector, kSide> rows;
#pragma GCC unroll 16
  for (int64_t row = 0; row < kSide; ++row) rows[row] = Load(in + row * in_stride);
#pragma GCC unroll 16
  for (int64_t round = 1; round < kSide; round *= 2) {
    const std::array<Vector, kSide> before = rows;
#pragma GCC unroll 16
    for (int64_t row = 0; row < kSide / 2; ++row) {
      rows[2 * row] = Zip<kSize, 0>(before[row], before[row + kSide / 2]);
      rows[2 * row + 1] = Zip<kSize, 1>(before[row], before[row + kSide / 2]);
    }
  }
#pragma GCC unroll 16
  for (int64_t row = 0; row < kSide; ++row) Store(rows[row], out + row * out_stride);
}

template <int kSize>
void Transpose(const uint8_t* in, int64_t in_stride, int64_t rows, int64_t columns, uint8_t* out) {
  constexpr int64_t kSide = kVectorBytes / kSize;
  constexpr int64_t kBand = kLineBytes / kSize;  // The rows that fill one cache line of each output row.
  const int64_t out_stride = rows * kSize;
  const int64_t whole_rows = rows / kSide * kSide;
  const int64_t whole_columns = columns / kSide * kSide;
  for (int64_t band = 0; band < whole_rows; band += kBand) {
    const int64_t band_end = std::min(band + kBand, whole_rows);
    // Rows lie pages apart, where the processor does not look ahead by itself.
    for (int64_t row = band_end; row < std::min(band_end + kBand, rows); ++row) {
      for (int64_t byte = 0; byte < columns * kSize; byte += kLineBytes)
        __builtin_prefetch(in + row * in_stride + byte);
      __builtin_prefetch(in + row * in_stride + columns * kSize - 1);
    }
    for (int64_t column = 0; column < whole_columns; column += kSide) {
      for (int64_t row = band; row < band_end; row += kSide) {
        TransposeSquare<kSize>(in + row * in_stride + column * kSize, in_stride,
                               out + column * out_stride + row * kSize, out_stride);
      }
    }
  }
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = row < whole_rows ? whole_columns : 0; column < columns; ++column) {
      std::memcpy(out + column * out_stride + row * kSize, in + row * in_stride + column * kSize, kSize);
    }
  }
}

}  // namespace

void TransposeColumns(const Tensor& matrix, int64_t element_bytes, int64_t first, int64_t count, uint8_t* out) {
  const int64_t rows = matrix.shape.front();
  const uint8_t* in = reinterpret_cast<const uint8_t*>(matrix.data.data()) + first * element_bytes;
  const int64_t stride = std::ssize(matrix.data) / rows;
  if (element_bytes == 1) return Transpose<1>(in, stride, rows, count, out);
  if (element_bytes == 2) return Transpose<2>(in, stride, rows, count, out);
  Transpose<4>(in, stride, rows, count, out);
}

void SplitNibbles(std::span<const uint8_t> packed, uint8_t* out) {
  for (size_t index = 0; index < packed.size(); ++index) {
    const uint8_t pair = packed[index];
    out[2 * index] = pair & 0xF;
    out[2 * index + 1] = pair >> 4;
  }
}

void SelectNibbles(std::span<const uint8_t> packed, int shift, uint8_t* out) {
  // A constant shift keeps the vectorised loop in bytes.
  if (shift == 0) {
    std::ranges::transform(packed, out, [](uint8_t pair) { return pair & 0xF; });
  } else {
    std::ranges::transform(packed, out, [](uint8_t pair) { return pair >> 4; });
  }
}

Weight Transposed(const Tensor& matrix) {
  return {matrix.name,
          matrix.type,
          {matrix.shape[1], matrix.shape[0]},
          [matrix](int64_t first, int64_t count, std::span<std::byte> out) {
            TransposeColumns(matrix, SizeOf(matrix.type), first, count, AsUnsigned(out));
          }};
}

}  // namespace vlmc::checkpoint
