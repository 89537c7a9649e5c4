#pragma once

#include "codegen/cuda/kernels/matmul_operands.cuh"
#include "codegen/cuda/kernels/rowwise.cuh"

namespace vlmc {

// A matmul's prologue and its `vlm.round_to_fp8`, which leaves FP8 values and their scales for the matmul kernel.
// A block takes a row. A thread holds four neighbours at a time, so a warp holds a span.
template <typename Config, typename Args>
void RoundRows(const Args& args, fp8* values, float* scales, int rows) {
  using Team = RowTeam<Config, 2>;
  constexpr int kQuads = Team::kPairsEach / 2;
  constexpr bool kByRow = Config::kInputScales == InputScales::kRow;
  static_assert(Team::kGroups == 1 && Config::kGroupPairs % 2 == 0);

  Team::ForEachGroup(args, rows, [&](int row, int, int end, auto&& input_of) {
    const auto largest_of = [&](int quad) {
      return Team::PairOf(0, 2 * quad) < end ? fmaxf(LargestOf(input_of(2 * quad)), LargestOf(input_of(2 * quad + 1)))
                                             : 0;
    };
    float largest = 0;
    if constexpr (kByRow) {
#pragma unroll
      for (int quad = 0; quad < kQuads; ++quad) largest = fmaxf(largest, largest_of(quad));
      largest = Team::Reduce(largest, []<int kLanes>(Int<kLanes>, float value) { return MaxOfLanes<kLanes>(value); });
    }
#pragma unroll
    for (int quad = 0; quad < kQuads; ++quad) {
      const int pair = Team::PairOf(0, 2 * quad);
      const float scale = Fp8ScaleOf(kByRow ? largest : MaxOfLanes<32>(largest_of(quad)));
      const auto bits_of = [&](int each) {
        return u32{Adjacent<fp8>::From(op::quantize(input_of(each), {scale, scale})).bits};
      };
      if (pair >= end) continue;
      InRow<Config::kGroupPairs / 2>(reinterpret_cast<u32*>(values), row)[pair / 2] =
          bits_of(2 * quad) | bits_of(2 * quad + 1) << 16;
      if (kByRow ? pair == 0 : Lane() == 0) InRow<Config::kScaleStride>(scales, pair / 64)[row] = scale;
    }
  });
}

}  // namespace vlmc
