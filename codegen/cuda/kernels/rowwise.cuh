#pragma once

#include "codegen/cuda/kernels/functor.cuh"

namespace vlmc {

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
  struct Shared {
    float squares[kTeam / 32];
  };

  LetNextStepStart();
  const int items = *row_count * kGroups;
  const int member = static_cast<int>(threadIdx.x) % kTeam;
  WaitForEarlierSteps();
  for (int item = Block() * kTeams + static_cast<int>(threadIdx.x) / kTeam; item < items;
       item += static_cast<int>(gridDim.x) * kTeams) {
    const int row = item / kGroups;
    const int first = item % kGroups * Config::kGroupPairs;
    InSegment<Body>(first, [&]<int kSegment>(Int<kSegment>) {
      const int end = min(first + Config::kGroupPairs, Body::End(kSegment));
      typename Body::Fetched fetched[kPairsEach];
#pragma unroll
      for (int each = 0; each < kPairsEach; ++each) {
        fetched[each] = FetchAll<Body, kSegment>(args, row, min(first + each * kTeam + member, end - 1));
      }
      float squares = 0;
      if constexpr (Body::kReduces) {
#pragma unroll
        for (int each = 0; each < kPairsEach; ++each) {
          const int pair = first + each * kTeam + member;
          if (pair < end) squares += Body::template Square<kSegment>(fetched[each], pair);
        }
        squares = SumOfLanes<32>(squares);
        if constexpr (kTeam > 32) {
          Shared& shared = SharedMemory<Shared, Config::kSharedBytes>();
          __syncthreads();
          shared.squares[member / 32] = squares;
          __syncthreads();
          squares = SumOfLanes<kTeam / 32>(shared.squares[member % (kTeam / 32)]);
        }
      }
#pragma unroll
      for (int each = 0; each < kPairsEach; ++each) {
        const int pair = first + each * kTeam + member;
        if (pair < end) Body::template Finish<kSegment>(args, row, pair, fetched[each], {}, squares);
      }
    });
  }
}

}  // namespace vlmc
