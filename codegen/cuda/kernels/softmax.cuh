#pragma once

#include "codegen/cuda/kernels/functor.cuh"
#include "plan/ports.h"

namespace vlmc {

// The keys that a query sees: those from `first` to `last`.
struct KeyRange {
  int first;
  int last;

  template <int kWindow>
  static KeyRange Of(int position) {
    return {kWindow == 0 ? 0 : max(0, position - kWindow + 1), position};
  }
};

// The running softmax of 16 query rows in one warp, and their weighted sum of values, in MMA fragments.
// Scores are kept in powers of two.
template <Half T, int kHeadSize>
struct SoftmaxRows {
  float output[kHeadSize / 2] = {};
  float peak[2] = {-1e30F, -1e30F};  // Finite, so that a row with no keys yet subtracts no infinity from itself.
  float weight[2] = {};              // Each lane's share.

  template <int kCount>
  static void Mask(float (&scores)[kCount], int first_key, const KeyRange (&ranges)[2]) {
#pragma unroll
    for (int index = 0; index < kCount; ++index) {
      const int key = first_key + index / 4 * 8 + 2 * FragmentColumn() + index % 2;
      const KeyRange& range = ranges[index / 2 % 2];
      if (key < range.first || key > range.last) scores[index] = -Infinity();
    }
  }

  // Turns scores into the operand that multiplies the values, and rescales the output to suit.
  template <int kCount>
  void Weigh(float (&scores)[kCount], float scale, u32 (&weights)[kCount / 8][4]) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float most = -Infinity();
#pragma unroll
      for (int index = 2 * half; index < kCount; index += 4)
        most = fmaxf(most, fmaxf(scores[index], scores[index + 1]));
      most = fmaxf(peak[half], MaxOfLanes<4>(most) * scale);
      const float shrink = Exp2(peak[half] - most);
      peak[half] = most;
      weight[half] *= shrink;
#pragma unroll
      for (int index = 2 * half; index < kCount; index += 4) {
        const float first = Exp2(fmaf(scores[index], scale, -most));
        const float second = Exp2(fmaf(scores[index + 1], scale, -most));
        weight[half] += first + second;
        weights[index / 8][index / 2 % 4] = Pack<T>(first, second);
      }
#pragma unroll
      for (int index = 2 * half; index < kHeadSize / 2; index += 4) {
        output[index] *= shrink;
        output[index + 1] *= shrink;
      }
    }
  }
};

}  // namespace vlmc
