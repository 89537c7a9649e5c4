#pragma once

#include "codegen/cuda/kernels/functor.cuh"

// A span of 128 activations of one row, staged in shared memory for the matvec kernel, and its product with a unit of
// weights. A warp stages a span: lane 4j + t brings inputs 2t, 2t + 1 (`low`) and 2t + 8, 2t + 9 (`high`) of step j,
// or inputs 4t to 4t + 3 if the unit is in quads.
// Row r is columns 2r and 2r + 1 of the MMA, so lane 4g + r ends with that row's sums for the tile's pair g.
namespace vlmc {

template <typename Unit>
struct StagedSpan;

// The bits of the warp's largest size, and at least 1e-30. Comparing bits keeps a NaN.
inline u32 LargestBits(float2 low, float2 high) {
  const auto size = [](float value) { return __float_as_uint(fabsf(value)); };
  return __reduce_max_sync(kAllLanes,
                           max(max(max(size(low.x), size(low.y)), max(size(high.x), size(high.y))), size(1e-30F)));
}

template <Half T>
struct StagedSpan<DenseUnit<T>> {
  uint4 steps[4][4];  // [j / 2][t]

  void Stage(float2 low, float2 high) {
    const int step = FragmentRow();
    reinterpret_cast<uint2*>(&steps[step / 2][FragmentColumn()])[step % 2] = {Pack<T>(low.x, low.y),
                                                                              Pack<T>(high.x, high.y)};
  }

  // A lane's operands for the unit that is `index`-th along its tile.
  struct Inputs {
    uint4 halves[2];

    template <int kRows>
    void Load(const StagedSpan (*spans)[kRows], int index) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        halves[half] = spans[index / 2][Lane() / 8 % kRows].steps[index % 2 * 2 + half][FragmentColumn()];
      }
    }

    float2 Multiply(const DenseUnit<T>& unit) const {
      u32 weights[4][4];
#pragma unroll
      for (int step = 0; step < 4; ++step)
        LoadMatrices(weights[step], unit.At(Lane() % 16, step * 16 + Lane() / 16 * 8));
      float sums[2][4] = {};
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        Mma<T>(sums[half], weights[2 * half], halves[half].x, halves[half].y);
        Mma<T>(sums[half], weights[2 * half + 1], halves[half].z, halves[half].w);
      }
      return {sums[0][0] + sums[1][0], sums[0][2] + sums[1][2]};
    }
  };
};

// FP8 weights widen to f16. So that inputs fit there too, a span is divided by a power of two.
template <bool kScaled, bool kForFp8Inputs>
struct StagedSpan<Fp8Unit<kScaled, kForFp8Inputs>> {
  using Unit = Fp8Unit<kScaled, kForFp8Inputs>;

  StagedSpan<DenseUnit<f16>> halves;
  float power;

  void Stage(float2 low, float2 high) {
    const u32 exponent = (LargestBits(low, high) & 0x7F800000) - (14 << 23);
    const float inverse = __uint_as_float((254 << 23) - exponent);
    halves.Stage({low.x * inverse, low.y * inverse}, {high.x * inverse, high.y * inverse});
    if (Lane() == 0) power = __uint_as_float(exponent);
  }

  struct Inputs {
    u32 steps[16];
    float power;

    template <int kRows>
    void Load(const StagedSpan (*spans)[kRows], int index) {
#pragma unroll
      for (int part = 0; part < 4; ++part) {
        Unpack(spans[index][Lane() / 8 % kRows].halves.steps[part][FragmentColumn()], &steps[4 * part]);
      }
      power = spans[index][FragmentColumn() % kRows].power;
    }

    float2 Multiply(const Unit& unit) const {
      typename Unit::Words weights;
      weights.Load(unit);
      float sums[2][4] = {};
#pragma unroll
      for (int step = 0; step < 8; ++step) {
        u32 operand[4];
        weights.Widen(step, operand);
        Mma<f16>(sums[step % 2], operand, steps[2 * step], steps[2 * step + 1]);
      }
      const float2 scale = unit.Scales();
      return {(sums[0][0] + sums[1][0]) * (scale.x * power), (sums[0][2] + sums[1][2]) * (scale.y * power)};
    }
  };
};

// Integer weights go into a byte MMA as they are, which is what lets a warp drain them far faster than memory brings
// them. Activations become 16-bit fixed point, as two signed bytes in two columns: at least 64 times as fine as bf16 is
// for the span's largest value. The integer sums are exact, and zero points come off through the sum of the inputs.
template <typename Unit>
struct StagedSpan {
  uint4 digits[2][2][4];  // [j / 4][high, low][t]
  struct alignas(8) Group {
    float step_size;
    int sum;
  } groups[Unit::kGroups];

  void Stage(float2 low, float2 high) {
    constexpr float kLargest = 32600;                               // Leaves room for the carry into the high digit.
    constexpr float kRounder = 0x1.8p23F + 128;                     // Leaves round(value) + 128 in the low bits.
    const float largest = __uint_as_float(LargestBits(low, high));  // A NaN reaches the result through the step size.
    const float scale = __fdividef(kLargest, largest);
    const auto fixed = [&](float value) { return __float_as_uint(fmaf(value, scale, kRounder)); };
    const u32 values[4] = {fixed(low.x), fixed(high.x), fixed(low.y), fixed(high.y)};

    const u32 front = __byte_perm(values[0], values[1], 0x5140);
    const u32 back = __byte_perm(values[2], values[3], 0x5140);
    const int step = FragmentRow();
    const auto word = [&](int digit) -> u32& {
      return reinterpret_cast<u32*>(&digits[step / 4][digit][FragmentColumn()])[step % 4];
    };
    word(0) = __byte_perm(front, back, 0x7632);
    word(1) = __byte_perm(front, back, 0x5410) ^ 0x80808080;

    constexpr int kLanes = 32 / Unit::kGroups;
    int sum = static_cast<int>(values[0] + values[1] + values[2] + values[3] - 4 * __float_as_uint(kRounder));
    sum = kLanes == 32 ? __reduce_add_sync(kAllLanes, sum) : SumOfLanes<kLanes>(sum);
    if (Lane() % kLanes == 0) groups[Lane() / kLanes] = {largest * (1 / kLargest), sum};
  }

  struct Inputs {
    u32 steps[8];
    const Group* groups;

    template <int kRows>
    void Load(const StagedSpan (*spans)[kRows], int index) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        Unpack(spans[index][Lane() / 8 % kRows].digits[half][FragmentRow() % 2][FragmentColumn()], &steps[4 * half]);
      }
      groups = spans[index][FragmentColumn() % kRows].groups;
    }

    float2 Multiply(const Unit& unit) const {
      typename Unit::Words weights;
      weights.Load(unit);
      float2 total = {};
#pragma unroll
      for (int group = 0; group < Unit::kGroups; ++group) {
        int sums[4] = {};
#pragma unroll
        for (int step = group * Unit::kStepsPerGroup; step < (group + 1) * Unit::kStepsPerGroup; step += 2) {
          if constexpr (Unit::kStepsPerGroup == 1) {
            MmaBytes(sums, weights.Bytes(step), steps[step]);
          } else {
            MmaBytes(sums, weights.Bytes(step), weights.Bytes(step + 1), steps[step], steps[step + 1]);
          }
        }
        const Group staged = groups[group];
        const uchar2 zero = unit.zeros[group][FragmentRow()];
        const float2 scale = unit.scales[group][FragmentRow()].Floats();
        const int first = sums[0] * 256 + sums[1];
        int second = sums[2] * 256 + sums[3];
        if constexpr (Unit::kBits == 4) second = (second - first) >> 4;
        total.x = fmaf(static_cast<float>(first - zero.x * staged.sum), scale.x * staged.step_size, total.x);
        total.y = fmaf(static_cast<float>(second - zero.y * staged.sum), scale.y * staged.step_size, total.y);
      }
      return total;
    }
  };
};

}  // namespace vlmc
