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
  float shrink[2];                   // What the latest scores do to all earlier weights.

  template <int kCount>
  static void Mask(float (&scores)[kCount], int first_key, const KeyRange (&ranges)[2]) {
#pragma unroll
    for (int index = 0; index < kCount; ++index) {
      const int key = first_key + index / 4 * 8 + 2 * FragmentColumn() + index % 2;
      const KeyRange& range = ranges[index / 2 % 2];
      if (key < range.first || key > range.last) scores[index] = -Infinity();
    }
  }

  // Turns scores into weights in place. The output must be rescaled before they are used.
  template <int kCount>
  void Exponentiate(float (&scores)[kCount], float scale) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float most = -Infinity();
#pragma unroll
      for (int index = 2 * half; index < kCount; index += 4) {
        most = fmaxf(most, fmaxf(scores[index], scores[index + 1]));
      }
      most = fmaxf(peak[half], MaxOfLanes<4>(most) * scale);
      shrink[half] = Exp2(peak[half] - most);
      peak[half] = most;
      weight[half] *= shrink[half];
#pragma unroll
      for (int index = 2 * half; index < kCount; index += 4) {
        scores[index] = Exp2(fmaf(scores[index], scale, -most));
        scores[index + 1] = Exp2(fmaf(scores[index + 1], scale, -most));
        weight[half] += scores[index] + scores[index + 1];
      }
    }
  }

  void RescaleOutput() {
#pragma unroll
    for (int index = 0; index < kHeadSize / 2; ++index) output[index] *= shrink[index / 2 % 2];
  }

  // Makes the operand that multiplies the values.
  template <int kCount>
  static void PackWeights(const float (&weights)[kCount], u32 (&operand)[kCount / 8][4]) {
#pragma unroll
    for (int index = 0; index < kCount; index += 2) {
      operand[index / 8][index / 2 % 4] = Pack<T>(weights[index], weights[index + 1]);
    }
  }
};

}  // namespace vlmc
