#pragma once

#include "codegen/cuda/kernels/sync.cuh"

namespace vlmc {

// `vlm.route`, in one cluster. A warp takes a token at a time, and its lane j keeps the token's j-th choice. Integer
// atomics give each choice a place among its expert's rows; no result of a row depends on that place.
template <typename Config>
class Router {
  static constexpr int kExperts = Config::kExperts;
  static constexpr int kChoices = Config::kChoices;
  static constexpr int kCluster = Config::kCluster;
  static constexpr int kWarps = Config::kThreads / 32 * kCluster;
  static constexpr int kTokensEach = Config::kTokensEach;
  static constexpr int kLogitsEach = CeilDiv(kExperts, 32);
  static_assert(kChoices <= 32);

  struct Shared {
    int counts[kExperts];        // In this block.
    int lower_counts[kExperts];  // In the blocks before it.
    int first_rows[kExperts + 1];
  };

  struct Choice {
    int expert;
    float weight;
  };

  // Integers in the order of the floats. 0 is left to mean "taken".
  static u32 KeyOf(float value) {
    const u32 bits = __float_as_uint(__fadd_rn(value, 0));  // -0 equals 0.
    return max(1U, bits >> 31 != 0 ? ~bits : bits | 1U << 31);
  }
  static float ValueOf(u32 key) { return __uint_as_float(key >> 31 != 0 ? key ^ 1U << 31 : ~key); }

  static Choice Choose(const float* logits) {
    float values[kLogitsEach];
    u32 keys[kLogitsEach];
#pragma unroll
    for (int each = 0; each < kLogitsEach; ++each) {
      const int expert = 32 * each + Lane();
      values[each] = expert < kExperts ? logits[expert] : -Infinity();
      keys[each] = expert < kExperts ? KeyOf(values[each]) : 0;
    }
    int own_expert = 0;
    float own_logit = -Infinity();
#pragma unroll
    for (int choice = 0; choice < kChoices; ++choice) {
      u32 most = 0;
#pragma unroll
      for (const u32 key : keys) most = max(most, key);
      most = __reduce_max_sync(kAllLanes, most);
      int expert = kExperts;
#pragma unroll
      for (int each = kLogitsEach - 1; each >= 0; --each) expert = keys[each] == most ? 32 * each + Lane() : expert;
      expert = __reduce_min_sync(kAllLanes, expert);
#pragma unroll
      for (int each = 0; each < kLogitsEach; ++each) keys[each] = 32 * each + Lane() == expert ? 0 : keys[each];
      if (Lane() == choice) {
        own_expert = expert;
        own_logit = ValueOf(most);
      }
    }
    const float peak = __shfl_sync(kAllLanes, own_logit, 0);
    const float share = __expf(own_logit - peak);
    float total = Config::kRenormalizes ? share : 0;
    if constexpr (!Config::kRenormalizes) {
#pragma unroll
      for (const float value : values) total += __expf(value - peak);
    }
    return {own_expert, __fdividef(share, SumOfLanes<32>(total))};
  }

  static int CountAcrossBlocks(Shared& shared, int expert) {
    if constexpr (kCluster == 1) return shared.counts[expert];
    int total = 0;
#pragma unroll
    for (int rank = 0; rank < kCluster; ++rank) {
      if (rank == Block()) shared.lower_counts[expert] = total;
      total += *PeerPointer(&shared.counts[expert], rank);
    }
    return total;
  }

 public:
  template <typename Args>
  static void Run(const Args&, const float* logits, int* tokens, int* experts, int* rows, float* weights, int count) {
    LetNextStepStart();
    Shared& shared = SharedMemory<Shared, Config::kSharedBytes>();
    for (u32 expert = threadIdx.x; expert < kExperts; expert += Config::kThreads) shared.counts[expert] = 0;
    __syncthreads();
    WaitForEarlierSteps();

    const int first_token = Warp() * kCluster + Block();
    int places[kTokensEach];  // The expert, and kExperts times the place among this block's rows for it.
#pragma unroll 8
    for (int each = 0; each < kTokensEach; ++each) {
      const int token = first_token + each * kWarps;
      if (token >= count) break;
      const Choice choice = Choose(InRow<kExperts>(logits, token));
      if (Lane() >= kChoices) continue;
      weights[token * kChoices + Lane()] = choice.weight;
      places[each] = atomicAdd(&shared.counts[choice.expert], 1) * kExperts + choice.expert;
    }
    SyncCluster<kCluster>();
    if (threadIdx.x < 32) PrefixSums(shared.first_rows, [&](int expert) { return CountAcrossBlocks(shared, expert); });
    SyncCluster<kCluster>();

#pragma unroll 8
    for (int each = 0; each < kTokensEach; ++each) {
      const int token = first_token + each * kWarps;
      if (token >= count || Lane() >= kChoices) break;
      const int expert = places[each] % kExperts;
      const int row =
          shared.first_rows[expert] + (kCluster == 1 ? 0 : shared.lower_counts[expert]) + places[each] / kExperts;
      rows[token * kChoices + Lane()] = row;
      tokens[row] = token;
      experts[row] = expert;
    }
  }
};

}  // namespace vlmc
