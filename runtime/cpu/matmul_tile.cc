#include "runtime/cpu/matmul_tile.h"

#include <algorithm>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/matmul_tile.cc"
#include "hwy/foreach_target.h"

#include "hwy/cache_control.h"
#include "runtime/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace vlmc::cpu::HWY_NAMESPACE {
namespace {

using IntTag = hn::RebindToSigned<FloatTag>;
using Ints = hn::Vec<IntTag>;
constexpr IntTag kInts;
constexpr hn::Repartition<hwy::bfloat16_t, FloatTag> kBf16Pairs;

// The hardware's prefetcher stops at each 4 KiB page.
constexpr int64_t kPrefetchBytes = 4096;
// From one 32-bit unit of a row to its next.
constexpr int64_t kUnitStride = kPanelRows * sizeof(int32_t);

// A part of a tile whose sums fit in registers: a few of its rows by a few vectors of outputs.
template <int kRows>
struct Sums {
  // With few rows, more vectors hide the latency of each sum.
  static constexpr int kVectors = std::min<int>(kPanelRows / kLanes, kRows == 1 ? 4 : 2);

  template <typename Visit>
  static HWY_INLINE HWY_FLATTEN void ForEach(Visit visit) {
#pragma GCC unroll 16
    for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 16
      for (int vector = 0; vector < kVectors; ++vector) {
        visit(row, vector);
      }
    }
  }

  HWY_INLINE Sums() {
    ForEach([&](int row, int vector) { at[row][vector] = hn::Zero(kFloats); });
  }

  HWY_INLINE void Store(const Tile& tile, int64_t first_row, int64_t first_output) const {
    float whole[kRows][kVectors * kLanes];
    ForEach([&](int row, int vector) { hn::StoreU(at[row][vector], kFloats, &whole[row][vector * kLanes]); });
    const int64_t outputs = tile.outputs - first_output;
#pragma GCC unroll 1
    for (int row = 0; row < kRows; ++row) {
      float* const result = tile.result + (first_row + row) * tile.layout->rows + first_output;
      outputs >= kVectors* kLanes ? std::memcpy(result, whole[row], sizeof whole[row])
                                  : std::memcpy(result, whole[row], outputs * sizeof(float));
    }
  }

  Floats at[kRows][kVectors];
};

template <int64_t kBytes>
HWY_INLINE void PrefetchAhead(const std::byte* weights) {
#pragma GCC unroll 16
  for (int64_t line = 0; line < kBytes; line += kCacheLineBytes) hwy::Prefetch(weights + kPrefetchBytes + line);
}

HWY_INLINE Ints LoadUnits(const std::byte* slice, int64_t unit, int64_t output) {
  return hn::LoadU(kInts, reinterpret_cast<const int32_t*>(slice + unit * kUnitStride) + output);
}

HWY_INLINE Ints BroadcastUnit(const void* unit) {
  int32_t bits = 0;
  std::memcpy(&bits, unit, sizeof bits);
  return hn::Set(kInts, bits);
}

struct Affine {
  Floats scale;
  Floats zero;
};

HWY_INLINE Floats LoadScale(const WeightLayout& layout, const std::byte* group, int64_t output) {
  const auto load = [&]<typename T>(T) { return LoadFloats(reinterpret_cast<const T*>(group) + output); };
  return WithFloatType(layout.scale_type, load);
}

HWY_INLINE Affine LoadAffine(const WeightLayout& layout, const std::byte* group, int64_t output) {
  const auto* const zeros = reinterpret_cast<const uint8_t*>(group + layout.ZerosOffset());
  const Ints zero = hn::PromoteTo(kInts, hn::LoadU(hn::Rebind<uint8_t, IntTag>(), zeros + output));
  return {.scale = LoadScale(layout, group, output), .zero = hn::ConvertTo(kFloats, zero)};
}

// One column of a slice, exactly. FP8 still lacks its scale and kFp8OverF16.
template <Type kType>
HWY_INLINE Floats LoadWeights(const std::byte* slice, int column, int64_t output, const Affine& affine) {
  if constexpr (kType == Type::kF32) {
    return hn::BitCast(kFloats, LoadUnits(slice, column, output));
  } else if constexpr (kType == Type::kF16) {
    return LoadFloats(reinterpret_cast<const hwy::float16_t*>(slice) + column * kPanelRows + output);
  } else if constexpr (kType == Type::kF8) {
    const auto bits =
        AlignWithF16(hn::LoadU(kFp8s, reinterpret_cast<const Fp8*>(slice) + column * kPanelRows + output));
    return Widen(hn::BitCast(kF16s, hn::AndNot(hn::Set(kF16Bits, kTopExponentBit), bits)));
  } else if constexpr (kType == Type::kBf16) {
    const auto pairs = hn::BitCast(kBf16Pairs, LoadUnits(slice, column / 2, output));
    return column % 2 == 0 ? hn::PromoteEvenTo(kFloats, pairs) : hn::PromoteOddTo(kFloats, pairs);
  } else {
    constexpr bool kNibbles = kType == Type::kU4;
    const Ints units = LoadUnits(slice, kNibbles ? 0 : column / 4, output);
    const int shift = column % 4 * 8 + (kNibbles ? column / 4 * 4 : 0);
    const Ints values = hn::And(hn::ShiftRightSame(units, shift), hn::Set(kInts, kNibbles ? 0xF : 0xFF));
    return hn::Mul(hn::Sub(hn::ConvertTo(kFloats, values), affine.zero), affine.scale);
  }
}

// f32 input against weights of any type.
template <Type kType>
struct F32Products {
  // Dequantizing takes registers from the sums.
  static constexpr int kMostRows = kHas32Registers ? 12 : (HasZeros(kType) ? 4 : 6);

  template <int kRows>
  static HWY_INLINE void Add(const Tile& tile, int64_t first_row, int64_t first_output, Sums<kRows>& sums) {
    constexpr int64_t kSliceBytes = WeightLayout{.type = kType}.SliceBytes();
    const WeightLayout layout = *tile.layout;
    const int64_t group_slices = layout.GroupSlices(0);
    const float* input = reinterpret_cast<const float*>(tile.input) + first_row * kSliceColumns;
    const std::byte* weights = tile.panel;
    for (int64_t left = layout.Slices(); left > 0; left -= group_slices) {
      const std::byte* const group = weights;
      if constexpr (IsQuantized(kType)) {
        PrefetchAhead<2 * kCacheLineBytes>(group);
        weights += layout.ValuesOffset();
      }
      Affine affine[Sums<kRows>::kVectors] = {};
      if constexpr (HasZeros(kType)) {
#pragma GCC unroll 16
        for (int vector = 0; vector < Sums<kRows>::kVectors; ++vector) {
          affine[vector] = LoadAffine(layout, group, first_output + vector * kLanes);
        }
      }
      // With no zeros, a scale can wait for the group's sum, which keeps it out of the inner loop.
      Sums<kRows> unscaled;
      Sums<kRows>& running = kType == Type::kF8 ? unscaled : sums;
      for (int64_t slice = std::min(left, group_slices); slice > 0; --slice) {
        PrefetchAhead<kSliceBytes>(weights);
        const auto add_column = [&](int column) {
          sums.ForEach([&](int row, int vector) {
            const Floats weight = LoadWeights<kType>(weights, column, first_output + vector * kLanes, affine[vector]);
            const Floats x = hn::Set(kFloats, input[row * kSliceColumns + column]);
            running.at[row][vector] = hn::MulAdd(x, weight, running.at[row][vector]);
          });
          // Has the odd column load its pairs again; keeping them would spill sums.
          if constexpr (kType == Type::kBf16 && !kHas32Registers && kRows > 4) HWY_FENCE;
        };
        // Unrolling makes the shifts constant; a tall tile hides their cost, and would only take long to compile.
        // FP8 has none, and with two of its columns at once GCC spills sums, which halves the speed on AVX2.
        constexpr int kUnrolled = kRows <= 2 ? kSliceColumns : (kType == Type::kF8 ? 1 : 2);
#pragma GCC unroll 1
        for (int first = 0; first < kSliceColumns; first += kUnrolled) {
#pragma GCC unroll 16
          for (int column = 0; column < kUnrolled; ++column) add_column(first + column);
        }
        weights += kSliceBytes;
        input += tile.rows * kSliceColumns;
      }
      if constexpr (kType == Type::kF8) {
        Floats scales[Sums<kRows>::kVectors];
#pragma GCC unroll 16
        for (int vector = 0; vector < Sums<kRows>::kVectors; ++vector) {
          scales[vector] =
              hn::Mul(LoadScale(layout, group, first_output + vector * kLanes), hn::Set(kFloats, kFp8OverF16));
        }
        sums.ForEach([&](int row, int vector) {
          sums.at[row][vector] = hn::MulAdd(unscaled.at[row][vector], scales[vector], sums.at[row][vector]);
        });
      }
    }
  }
};

// bf16 input against bf16 weights, two columns an instruction.
struct Bf16Products {
  static constexpr int kMostRows = 12;

  template <int kRows>
  static HWY_INLINE void Add(const Tile& tile, int64_t first_row, int64_t first_output, Sums<kRows>& sums) {
    constexpr int64_t kSliceBytes = WeightLayout{.type = Type::kBf16}.SliceBytes();
    const auto* input = reinterpret_cast<const hwy::bfloat16_t*>(tile.input) + first_row * kSliceColumns;
    const std::byte* weights = tile.panel;
    for (int64_t slice = tile.layout->Slices(); slice > 0; --slice) {
      PrefetchAhead<kSliceBytes>(weights);
#pragma GCC unroll 16
      for (int pair = 0; pair < kSliceColumns / 2; ++pair) {
        sums.ForEach([&](int row, int vector) {
          const auto weight = hn::BitCast(kBf16Pairs, LoadUnits(weights, pair, first_output + vector * kLanes));
          const auto x = hn::BitCast(kBf16Pairs, BroadcastUnit(input + row * kSliceColumns + int64_t{2} * pair));
          Floats unused = hn::Zero(kFloats);  // Only an emulation needs a second sum.
          sums.at[row][vector] = hn::ReorderWidenMulAccumulate(kFloats, weight, x, sums.at[row][vector], unused);
        });
      }
      weights += kSliceBytes;
      input += tile.rows * kSliceColumns;
    }
  }
};

// Adds four products of a ui4 and an i8 to each lane. Without VNNI a lane holds two 16-bit sums, which a block cannot
// overflow: 16 * 15 * 127 < 2^15.
constexpr bool kHasVnni = HWY_TARGET <= HWY_AVX3_DL;
constexpr hn::Repartition<int16_t, IntTag> kShorts;

HWY_INLINE Ints AddDots(Ints nibbles, Ints input, Ints dots) {
  const auto weights = hn::BitCast(hn::Repartition<uint8_t, IntTag>(), nibbles);
  const auto x = hn::BitCast(hn::Repartition<int8_t, IntTag>(), input);
  if constexpr (kHasVnni) return hn::SumOfMulQuadAccumulate(kInts, weights, x, dots);
  return hn::BitCast(kInts, hn::Add(hn::BitCast(kShorts, dots), hn::SatWidenMulPairwiseAdd(kShorts, weights, x)));
}

HWY_INLINE Floats TotalOf(Ints dots) {
  if constexpr (!kHasVnni) dots = hn::WidenMulPairwiseAdd(kInts, hn::BitCast(kShorts, dots), hn::Set(kShorts, 1));
  return hn::ConvertTo(kFloats, dots);
}

// int8 input against ui4 weights, four columns an instruction.
struct Int8Products {
  static constexpr int kMostRows = kHas32Registers ? 6 : 4;

  template <int kRows>
  static HWY_INLINE void Add(const Tile& tile, int64_t first_row, int64_t first_output, Sums<kRows>& sums) {
    const WeightLayout layout = *tile.layout;
    const int64_t group_slices = layout.GroupSlices(0);
    const Ints low_nibbles = hn::Set(kInts, 0x0F0F0F0F);
    const Int8Block* blocks = reinterpret_cast<const Int8Block*>(tile.input) + first_row;
    const std::byte* weights = tile.panel;
    const int64_t values_offset = layout.ZerosOffset() + kPanelRows;
    const std::byte* group = nullptr;
    // One loop over blocks: nested in a loop over groups, it has the compiler copy every sum twice a block.
    for (int64_t left = layout.Slices(), left_in_group = 0; left > 0; blocks += tile.rows) {
      if (left_in_group == 0) {
        group = weights;
        PrefetchAhead<2 * kCacheLineBytes>(group);
        weights += values_offset;
        left_in_group = std::min(left, group_slices);
      }
      const int64_t slices = std::min(left_in_group, kBlockSlices);
      [[assume(slices > 0)]];
      left -= slices;
      left_in_group -= slices;

      Ints dots[kRows][Sums<kRows>::kVectors];
      sums.ForEach([&](int row, int vector) { dots[row][vector] = hn::Zero(kInts); });
#pragma GCC unroll 1
      for (int64_t slice = 0; slice < slices; ++slice, weights += kUnitStride) {
        PrefetchAhead<kUnitStride>(weights);
#pragma GCC unroll 16
        for (int half = 0; half < 2; ++half) {
          sums.ForEach([&](int row, int vector) {
            const Ints units = LoadUnits(weights, 0, first_output + vector * kLanes);
            const Ints nibbles = hn::And(half == 0 ? units : hn::ShiftRight<4>(units), low_nibbles);
            const Ints x = BroadcastUnit(&blocks[row].values[slice * kSliceColumns + int64_t{4} * half]);
            dots[row][vector] = AddDots(nibbles, x, dots[row][vector]);
          });
        }
      }

      Affine affine[Sums<kRows>::kVectors];
#pragma GCC unroll 16
      for (int vector = 0; vector < Sums<kRows>::kVectors; ++vector) {
        affine[vector] = LoadAffine(layout, group, first_output + vector * kLanes);
      }
      sums.ForEach([&](int row, int vector) {
        const Floats input_sum = hn::Set(kFloats, blocks[row].sum);
        const Floats centred = hn::NegMulAdd(affine[vector].zero, input_sum, TotalOf(dots[row][vector]));
        const Floats scale = hn::Mul(affine[vector].scale, hn::Set(kFloats, blocks[row].scale));
        sums.at[row][vector] = hn::MulAdd(centred, scale, sums.at[row][vector]);
      });
    }
  }
};

// Covers the tile's rows from `row` on with parts of kRows rows, then with smaller ones.
template <typename Products, int kRows = Products::kMostRows>
HWY_NOINLINE HWY_FLATTEN void MultiplyRows(const Tile& tile, int64_t row = 0) {
  for (; row + kRows <= tile.rows; row += kRows) {
    for (int64_t output = 0; output < tile.outputs; output += Sums<kRows>::kVectors * kLanes) {
      Sums<kRows> sums;
      Products::Add(tile, row, output, sums);
      sums.Store(tile, row, output);
    }
  }
  if constexpr (kRows > 1) {
    constexpr int kFewerRows = kRows > 4 ? (kRows - 1) / 4 * 4 : kRows / 2;
    if (row < tile.rows) MultiplyRows<Products, kFewerRows>(tile, row);
  }
}

bool HasBf16Products() { return HWY_NATIVE_DOT_BF16; }

void MultiplyTile(const Tile& tile) {
  if (tile.format == TileInput::kInt8) return MultiplyRows<Int8Products>(tile);
  if constexpr (HWY_NATIVE_DOT_BF16) {
    if (tile.format == TileInput::kBf16) return MultiplyRows<Bf16Products>(tile);
  }
  switch (tile.layout->type) {
    case Type::kF32:
      return MultiplyRows<F32Products<Type::kF32>>(tile);
    case Type::kF16:
      return MultiplyRows<F32Products<Type::kF16>>(tile);
    case Type::kBf16:
      return MultiplyRows<F32Products<Type::kBf16>>(tile);
    case Type::kU8:
      return MultiplyRows<F32Products<Type::kU8>>(tile);
    case Type::kU4:
      return MultiplyRows<F32Products<Type::kU4>>(tile);
    case Type::kF8:
      return MultiplyRows<F32Products<Type::kF8>>(tile);
  }
}

HWY_INLINE void RoundBlock(const float* input, int64_t count, Int8Block& block) {
  constexpr float kSteps = 127;
  // A floor keeps the reciprocal finite.
  Floats largest = hn::Set(kFloats, 0x1p-100F);
  for (int64_t index = 0; index < count; index += kLanes) {
    largest = hn::Max(largest, hn::Abs(LoadFloats(input + index, count - index)));
  }
  block.scale = hn::ReduceMax(kFloats, largest) / kSteps;
  const Floats reciprocal = hn::Set(kFloats, 1 / block.scale);
  const hn::Rebind<int8_t, FloatTag> bytes;
  Floats sum = hn::Zero(kFloats);  // In floats, which carries a NaN through to the product.
  for (int64_t index = 0; index < count; index += kLanes) {
    const Floats steps = hn::Round(hn::Mul(LoadFloats(input + index, count - index), reciprocal));
    hn::StoreU(hn::DemoteTo(bytes, hn::ConvertInRangeTo(kInts, steps)), bytes, &block.values[index]);
    sum = hn::Add(sum, steps);
  }
  block.sum = hn::ReduceSum(kFloats, sum);
}

void RoundToInt8(const WeightLayout& layout, const float* padded, Int8Block* blocks, int64_t stride) {
  const int64_t group_slices = layout.GroupSlices(0);
  for (int64_t left = layout.Slices(); left > 0; left -= group_slices) {
    for (int64_t slices = std::min(left, group_slices); slices > 0; slices -= kBlockSlices) {
      const int64_t count = std::min(slices, kBlockSlices) * kSliceColumns;
      // A constant count unrolls the usual case.
      count == kBlockColumns ? RoundBlock(padded, kBlockColumns, *blocks) : RoundBlock(padded, count, *blocks);
      padded += count;
      blocks += stride;
    }
  }
}

}  // namespace
}  // namespace vlmc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace vlmc::cpu {

HWY_EXPORT(MultiplyTile);
HWY_EXPORT(HasBf16Products);
HWY_EXPORT(RoundToInt8);

void MultiplyTile(const Tile& tile) { HWY_DYNAMIC_DISPATCH(MultiplyTile)(tile); }
bool HasBf16Products() { return HWY_DYNAMIC_DISPATCH(HasBf16Products)(); }
void RoundToInt8(const WeightLayout& layout, const float* padded, Int8Block* blocks, int64_t stride) {
  HWY_DYNAMIC_DISPATCH(RoundToInt8)(layout, padded, blocks, stride);
}

}  // namespace vlmc::cpu
#endif
