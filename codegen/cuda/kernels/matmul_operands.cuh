#pragma once

#include "codegen/cuda/kernels/functor.cuh"

// What the matmul kernels share.
namespace vlmc {

// The runs of a row that `vlm.round_to_fp8` gives a scale each. A span is 128 inputs.
enum class InputScales { kNone, kRow, kSpan };

inline float Fp8ScaleOf(float largest) { return op::quantize(fmaxf(largest, 1e-30F), 448); }
inline float LargestOf(float2 values) { return fmaxf(fabsf(values.x), fabsf(values.y)); }

// The first matmul to use a choice of experts waits for it, and only then lets the next step start. So all later steps
// can read that choice, and prefetch those experts, before they wait.
enum class Routing { kNone, kPending, kKnown };

template <typename Unit>
struct MatmulOperands {
  int rows;
  const Unit* weights;
  const float2* pair_scales;  // With Config::kScalesPairs: of each pair of each expert, for whole rows of weights.
  const int* experts;         // Of each row.
  const float* input_scales;  // For each span, or else once: Config::kScaleStride scales, one a row.

  // Past the L1 cache, which the steps that share this SM have been filling since before the choice was made.
  int ExpertOf(int row) const {
    int expert;
    asm volatile("ld.global.cg.s32 %0, [%1];" : "=r"(expert) : "l"(__cvta_generic_to_global(experts + row)));
    return expert;
  }
};

// Call it at the start, and again with `kReady` before reading the experts.
template <typename Config, bool kReady>
void AdmitNextStep() {
  if constexpr (kReady == (Config::kRouting == Routing::kPending)) {
    if constexpr (kReady) WaitForEarlierSteps();
    LetNextStepStart();
  }
}

// What finished sums are still to be multiplied by. `pair` counts across experts.
template <typename Config, typename Unit>
float2 PairScales(const MatmulOperands<Unit>& operands, int pair) {
  if constexpr (Config::kScalesPairs) {
    return operands.pair_scales[pair];
  } else {
    return {1, 1};
  }
}

}  // namespace vlmc
