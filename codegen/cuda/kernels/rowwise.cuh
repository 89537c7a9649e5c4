#pragma once

#include "codegen/cuda/kernels/functor.cuh"

namespace vlmc {

// A team, which is a warp or the whole block, takes one group of a row's pairs at a time; where the functor has a norm,
// that group is what the norm sums over. The order of that sum is fixed. A thread takes runs of kRun pairs.
template <typename Config, int kRun>
struct RowTeam {
  using Body = typename Config::Body;
  static constexpr int kTeam = Config::kTeamThreads;
  static constexpr int kTeams = Config::kThreads / kTeam;
  static constexpr int kGroups = CeilDiv(Body::End(Body::kSegments - 1), Config::kGroupPairs);
  static constexpr int kPairsEach = CeilDiv(Config::kGroupPairs, kTeam* kRun) * kRun;
  static_assert(kTeam == 32 || kTeams == 1);

  // `of_lanes(Int<n>, value)` reduces over n lanes.
  template <typename OfLanes>
  static float Reduce(float value, OfLanes&& of_lanes) {
    value = of_lanes(Int<32>{}, value);
    if constexpr (kTeam > 32) {
      auto& warps = SharedMemory<float[kTeam / 32], Config::kSharedBytes>();
      __syncthreads();
      warps[threadIdx.x / 32] = value;
      __syncthreads();
      value = of_lanes(Int<kTeam / 32>{}, warps[threadIdx.x % (kTeam / 32)]);
    }
    return value;
  }

  // The thread's pairs in the group that starts at `first`.
  static int PairOf(int first, int each) {
    return first + (each / kRun * kTeam + static_cast<int>(threadIdx.x) % kTeam) * kRun + each % kRun;
  }

  // Calls `visit(row, the group's first pair, its end, finish)`, where `finish(each)` is the functor's on that pair.
  template <typename Args, typename Visit>
  static void ForEachGroup(const Args& args, int rows, Visit&& visit) {
    using Index = typename Config::Index;
    LetNextStepStart();
    const Index items = Index{rows} * kGroups;
    WaitForEarlierSteps();
    // Backwards: the step before wrote the last rows last, so the L2 cache has them, and the next step wants the first.
    for (Index item = items - 1 - Block() * kTeams - static_cast<int>(threadIdx.x) / kTeam; item >= 0;
         item -= static_cast<int>(gridDim.x) * kTeams) {
      const auto row = static_cast<int>(item / kGroups);
      const int first = static_cast<int>(item % kGroups) * Config::kGroupPairs;
      InSegment<Body>(first, [&]<int kSegment>(Int<kSegment>) {
        const int end = min(first + Config::kGroupPairs, Body::End(kSegment));
        typename Body::Fetched fetched[kPairsEach];
#pragma unroll
        for (int each = 0; each < kPairsEach; ++each) {
          fetched[each] = FetchAll<Body, kSegment>(args, row, min(PairOf(first, each), end - 1));
        }
        const auto sum_over_group = [&](auto&& share_of) {
          float sum = 0;
#pragma unroll
          for (int each = 0; each < kPairsEach; ++each) {
            if (PairOf(first, each) < end) sum += share_of(fetched[each], PairOf(first, each));
          }
          return Reduce(sum, []<int kLanes>(Int<kLanes>, float value) { return SumOfLanes<kLanes>(value); });
        };
        NormSums sums;
        if constexpr (Body::kNorm == Norm::kLayer) {
          sums.values = sum_over_group([](const auto& loaded, int pair) {
            return NormShare<Body>(Body::template NormInput<kSegment>(loaded, pair), pair);
          });
        }
        if constexpr (Body::kNorm != Norm::kNone) {
          const float mean = sums.values * (1.0F / Body::kNormSize);
          sums.squares = sum_over_group(
              [&](const auto& loaded, int pair) { return SquaresOf<Body, kSegment>(loaded, pair, mean); });
        }
        visit(row, first, end, [&](int each) {
          const int pair = PairOf(first, each);
          return Body::template Finish<kSegment>(args, row, pair, fetched[each], {}, sums, pair < end);
        });
      });
    }
  }
};

// A fusion without an anchor.
template <typename Config, typename Args>
void Rowwise(const Args& args, int rows) {
  using Team = RowTeam<Config, 1>;
  Team::ForEachGroup(args, rows, [](int, int, int, auto&& finish) {
#pragma unroll
    for (int each = 0; each < Team::kPairsEach; ++each) finish(each);
  });
}

}  // namespace vlmc
