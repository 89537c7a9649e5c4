#pragma once

#include "codegen/cuda/kernels/mma.cuh"

// The packed weights that every matmul kernel reads; codegen/cuda/weight_layout.cc writes them.
//
// A tile is 16 output columns: rows g and g + 8 of tile i are the two columns of the epilogue's pair 8i + g. A unit is
// a tile's slice of kDepth inputs, padded with zeros. Units are stored tile by tile, so a tile is one contiguous run.
// Experts follow one another. `kInQuads` says that a lane meets inputs 4t to 4t + 3 of each 16, and not 2t, 2t + 1,
// 2t + 8 and 2t + 9.
namespace vlmc {

// Rows of 128 bytes, with chunk c of 16 bytes at place c ^ (row % 8), as `wgmma` and `ldmatrix` like them.
template <Half T>
struct alignas(16) DenseUnit {
  static constexpr bool kHasScales = false;
  static constexpr bool kInQuads = false;
  static constexpr int kDepth = 64;

  T values[16][64];

  const T* At(int row, int depth) const { return &values[row][depth ^ (row % 8 * 8)]; }

  // For an embedding table of kColumns columns, packed with neighbouring rows as pairs.
  template <int kColumns>
  static const T* InTable(const DenseUnit* table, int row, int column) {
    const DenseUnit& unit = table[static_cast<i64>(row / 16) * CeilDiv(kColumns, kDepth) + column / kDepth];
    return unit.At(row % 2 * 8 + row % 16 / 2, column % kDepth);
  }
};

// Values are in fragment order. For each step of 16 inputs, lane 4g + t has four bytes, of inputs 2t, 2t + 8, 2t + 1
// and 2t + 9. At 4 bits they are one word, with row g in the low nibbles and row g + 8 in the high ones; at 8 bits, a
// word for each row.
template <int kValueBits, int kGroupSize, typename Scale>
struct alignas(16) QuantizedUnit {
  static constexpr bool kHasScales = true;
  static constexpr bool kInQuads = false;
  static constexpr int kBits = kValueBits;
  static constexpr int kDepth = 128;
  static constexpr int kGroups = kDepth / kGroupSize;
  static constexpr int kStepsPerGroup = kGroupSize / 16;
  static_assert((kBits == 4 || kBits == 8) && kGroupSize >= 16 && kDepth % kGroupSize == 0);

  uint4 values[kBits / 2][32];
  Adjacent<Scale> scales[kGroups][8];
  uchar2 zeros[kGroups][8];

  // A lane's words, in registers.
  struct Words {
    u32 words[2 * kBits];

    void Load(const QuantizedUnit& unit) {
#pragma unroll
      for (int part = 0; part < kBits / 2; ++part) Unpack(unit.values[part][Lane()], &words[4 * part]);
    }

    // The operand of a byte MMA. At 4 bits the second row is 16 * row(g + 8) + row(g), which saves unpacking it.
    uint2 Bytes(int step) const {
      if constexpr (kBits == 4) {
        return {words[step] & 0x0F0F0F0F, words[step]};
      } else {
        return {words[2 * step], words[2 * step + 1]};
      }
    }
  };

  // The operand of a 16-bit MMA, dequantized.
  template <Half T>
  void Dequantize(const Words& lane, int step, u32 (&to)[4]) const {
    const float2 scale = scales[step / kStepsPerGroup][FragmentRow()].Floats();
    const uchar2 zero = zeros[step / kStepsPerGroup][FragmentRow()];
#pragma unroll
    for (int part = 0; part < 4; ++part) {
      const float row_scale = part % 2 == 0 ? scale.x : scale.y;
      const u32 row_zero = part % 2 == 0 ? zero.x : zero.y;
      if constexpr (kBits == 4) {
        // At 128 in bf16, and 1024 in f16, the last bit is worth 1: an integer put there needs no conversion.
        constexpr u32 kBase = kSame<T, bf16> ? 0x43004300 : 0x64006400;
        to[part] = SubtractAndScale<T>(MaskAndSet(lane.words[step] >> (4 * part), 0x000F000F, kBase),
                                       row_zero * 0x00010001 + kBase, Pack<T>(row_scale, row_scale));
      } else {
        // bf16 is too short for that with 8 bits; 2^23 does it in f32.
        constexpr u32 kBase = 0x4B000000;
        const u32 word = lane.words[2 * step + part % 2];
        const auto value = [&](int byte) {
          return (__uint_as_float(__byte_perm(word, kBase, 0x7650 + byte)) - __uint_as_float(kBase | row_zero)) *
                 row_scale;
        };
        to[part] = Pack<T>(value(part / 2), value(part / 2 + 2));
      }
    }
  }
};

// Rows of 128 bytes, swizzled like those of DenseUnit.
struct alignas(16) Fp8Values {
  fp8 values[16][128];
};

struct ScaledFp8Values : Fp8Values {
  float2 scales[8];
};

// FP8 tensor cores read the values as they are. Against 16-bit inputs they are widened in registers instead, and each
// 16 are stored in the order that lanes need. Scales that hold for whole rows are kept apart from the units.
template <bool kScaled, bool kForFp8Inputs>
struct Fp8Unit : Either<kScaled, ScaledFp8Values, Fp8Values> {
  static constexpr bool kHasScales = kScaled;
  static constexpr bool kInQuads = kForFp8Inputs;
  static constexpr int kDepth = 128;

  struct Words {
    u32 words[4][4];

    void Load(const Fp8Values& unit) {
#pragma unroll
      for (int part = 0; part < 4; ++part) {
        LoadMatrices(words[part], &unit.values[Lane() % 16][((2 * part + Lane() / 16) ^ (Lane() % 8)) * 16]);
      }
    }

    // The operand of an f16 MMA, not scaled.
    void Widen(int step, u32 (&to)[4]) const {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const uint2 row = WidenFp8(words[step / 2][step % 2 * 2 + half]);
        to[half] = row.x;
        to[half + 2] = row.y;
      }
    }
  };

  float2 Scales() const {
    if constexpr (kScaled) {
      return this->scales[FragmentRow()];
    } else {
      return {1, 1};
    }
  }

  template <Half T>
  void Dequantize(const Words& lane, int step, u32 (&to)[4]) const {
    lane.Widen(step, to);
    if constexpr (kScaled || !kSame<T, f16>) {
      const float2 both = Scales();
#pragma unroll
      for (int part = 0; part < 4; ++part) {
        const float2 two = Adjacent<f16>{to[part]}.Floats();
        const float scale = part % 2 == 0 ? both.x : both.y;
        to[part] = Pack<T>(two.x * scale, two.y * scale);
      }
    }
  }
};

}  // namespace vlmc
