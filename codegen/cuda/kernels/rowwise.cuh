#pragma once

#include "codegen/cuda/kernels/functor.cuh"

namespace vlmc {

template <int kThreads, int kSharedBytes>
float SumOfTeam(float value) {
  value = SumOfLanes<32>(value);
  if constexpr (kThreads > 32) {
    auto& warps = SharedMemory<float[kThreads / 32], kSharedBytes>();
    __syncthreads();
    warps[threadIdx.x / 32] = value;
    __syncthreads();
    value = SumOfLanes<kThreads / 32>(warps[threadIdx.x % (kThreads / 32)]);
  }
  return value;
}

// A fusion without an anchor. A team, which is a warp or the whole block, takes one group of a row's pairs at a time;
// where the functor has a norm, that group is what the norm sums over. The order of that sum is fixed.
template <typename Config, typename Args>
void Rowwise(const Args& args, const int* row_count) {
  using Body = typename Config::Body;
  constexpr int kTeam = Config::kTeamThreads;
  constexpr int kTeams = Config::kThreads / kTeam;
  constexpr int kGroups = CeilDiv(Body::End(Body::kSegments - 1), Config::kGroupPairs);
  constexpr int kPairsEach = CeilDiv(Config::kGroupPairs, kTeam);
  static_assert(kTeam == 32 || kTeams == 1);

  LetNextStepStart();
  const int items = *row_count * kGroups;
  const int member = static_cast<int>(threadIdx.x) % kTeam;
  WaitForEarlierSteps();
  // Backwards: the step before wrote the last rows last, so the L2 cache has them, and the next step wants the first.
  for (int item = items - 1 - Block() * kTeams - static_cast<int>(threadIdx.x) / kTeam; item >= 0;
       item -= static_cast<int>(gridDim.x) * kTeams) {
    const int row = item / kGroups;
    const int first = item % kGroups * Config::kGroupPairs;
    InSegment<Body>(first, [&]<int kSegment>(Int<kSegment>) {
      const int end = min(first + Config::kGroupPairs, Body::End(kSegment));
      typename Body::Fetched fetched[kPairsEach];
#pragma unroll
      for (int each = 0; each < kPairsEach; ++each) {
        fetched[each] = FetchAll<Body, kSegment>(args, row, min(first + each * kTeam + member, end - 1));
      }
      const auto sum_over_group = [&](auto&& share_of) {
        float sum = 0;
#pragma unroll
        for (int each = 0; each < kPairsEach; ++each) {
          const int pair = first + each * kTeam + member;
          if (pair < end) sum += share_of(fetched[each], pair);
        }
        return SumOfTeam<kTeam, Config::kSharedBytes>(sum);
      };
      NormSums sums;
      if constexpr (Body::kNorm == Norm::kLayer) {
        sums.values = sum_over_group([](const auto& loaded, int pair) {
          return NormShare<Body>(Body::template NormInput<kSegment>(loaded, pair), pair);
        });
      }
      if constexpr (Body::kNorm != Norm::kNone) {
        const float mean = sums.values * (1.0F / Body::kNormSize);
        sums.squares =
            sum_over_group([&](const auto& loaded, int pair) { return SquaresOf<Body, kSegment>(loaded, pair, mean); });
      }
#pragma unroll
      for (int each = 0; each < kPairsEach; ++each) {
        const int pair = first + each * kTeam + member;
        Body::template Finish<kSegment>(args, row, pair, fetched[each], {}, sums, pair < end);
      }
    });
  }
}

}  // namespace vlmc
