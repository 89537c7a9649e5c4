#pragma once

// The numbers and layouts that the steps of host_steps.fbs refer to. Plans hold them, so they never change.

#include <algorithm>
#include <cstdint>

#include "support/math.h"

namespace vlmc::cpu {

enum class Type : uint8_t { kF32, kF16, kBf16, kU8, kU4, kF8 };
enum class UnaryKind : uint8_t { kSilu, kSigmoid, kTanh, kRelu, kExp, kNeg, kIdentity, kGelu, kGeluTanh, kQuickGelu };
enum class OverlayKind : uint8_t { kReplace, kAdd };
enum class BinaryKind : uint8_t { kAdd, kSub, kMul, kDiv, kMax, kMin };
// What a matmul does to its input first. kInt8 is for ui4 weights, and scales runs of up to 32 columns.
enum class Rounding : uint8_t { kNone, kF16, kBf16, kInt8 };

constexpr int64_t BitsOf(Type type) {
  if (type == Type::kF32) return 32;
  if (type == Type::kU4) return 4;
  return type == Type::kU8 || type == Type::kF8 ? 8 : 16;
}
// Of a type that fills whole bytes.
constexpr int64_t BytesOf(Type type) { return BitsOf(type) / 8; }
constexpr bool HasZeros(Type type) { return type == Type::kU8 || type == Type::kU4; }
constexpr bool IsQuantized(Type type) { return HasZeros(type) || type == Type::kF8; }

inline constexpr int64_t kPanelRows = 32;
inline constexpr int64_t kSliceColumns = 8;

// A weight matrix, arranged so that a vector holds neighbouring outputs and a matmul reads it front to back.
//
// The matrix is a list of panels of kPanelRows rows, and a panel is a list of groups of columns. A quantized group
// starts with its rows' scales and then, for integers, their zeros, a byte each. Its values follow, padded with zeros
// to whole slices of kSliceColumns. Each row's values are cut into units, and the panel's rows take turns to store one.
// A unit of ui4 is a slice: columns 0 to 3 in the low halves of its bytes, and columns 4 to 7 in the high halves. Where
// FP8 values include NaN, so does their scale, which spares kernels the test.
struct WeightLayout {
  Type type;
  int64_t rows;
  int64_t columns;
  int64_t group_size;  // At most `columns`, and just that unless quantized.
  Type scale_type;     // Unused unless quantized.

  constexpr int64_t Panels() const { return CeilDiv(rows, kPanelRows); }
  constexpr int64_t Groups() const { return CeilDiv(columns, group_size); }
  constexpr int64_t GroupColumns(int64_t group) const { return std::min(group_size, columns - group * group_size); }
  constexpr int64_t GroupSlices(int64_t group) const { return CeilDiv(GroupColumns(group), kSliceColumns); }
  constexpr int64_t Slices() const { return (Groups() - 1) * GroupSlices(0) + GroupSlices(Groups() - 1); }

  // What a 32-bit lane multiplies at once, except that f16 and FP8 are widened as they are loaded.
  constexpr int64_t UnitBytes() const { return type == Type::kF16 || type == Type::kF8 ? BytesOf(type) : 4; }
  constexpr int64_t SliceBytes() const { return kPanelRows * kSliceColumns * BitsOf(type) / 8; }
  // Offsets from the start of a group.
  constexpr int64_t ZerosOffset() const { return kPanelRows * BytesOf(scale_type); }
  constexpr int64_t ValuesOffset() const {
    return IsQuantized(type) ? ZerosOffset() + (HasZeros(type) ? kPanelRows : 0) : 0;
  }
  // From the start of a panel.
  constexpr int64_t GroupOffset(int64_t group) const {
    return group * (ValuesOffset() + GroupSlices(0) * SliceBytes());
  }
  constexpr int64_t PanelBytes() const { return Groups() * ValuesOffset() + Slices() * SliceBytes(); }
  constexpr int64_t TotalBytes() const { return Panels() * PanelBytes(); }

  // Room for one row of a matmul's input in any arrangement: a slice of f32, and two more for its scaling.
  constexpr int64_t ScratchRowBytes() const { return Slices() * (kSliceColumns + 2) * BytesOf(Type::kF32); }
};

// One layer of a page: keys as [head][column][token], then values as [head][token][column].
struct CacheLayout {
  Type type;
  int64_t heads;
  int64_t head_size;
  int64_t page_tokens;

  constexpr int64_t HeadBytes() const { return head_size * page_tokens * BytesOf(type); }
  constexpr int64_t KeysOffset(int64_t head) const { return head * HeadBytes(); }
  constexpr int64_t ValuesOffset(int64_t head) const { return (heads + head) * HeadBytes(); }
};

}  // namespace vlmc::cpu
