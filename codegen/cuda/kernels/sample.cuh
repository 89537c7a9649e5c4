#pragma once

#include "codegen/cuda/kernels/sync.cuh"
#include "plan/sampling.h"

namespace vlmc {

// The rule of plan/sampling.h. A cluster holds one row of logits in shared memory, and sums in a fixed order.
template <typename Config>
class Sampler {
  static constexpr int kBlocks = Config::kCluster;
  static constexpr int kWarps = Config::kThreads / 32;
  static constexpr int kShare = CeilDiv(Config::kVocabulary, kBlocks);
  static constexpr int kNone = 0x7FFFFFFF;

  // A running sum beside the best token so far.
  struct alignas(16) Tally {
    float sum = 0;
    float score = -Infinity();
    int token = kNone;
    float logit = 0;

    void Add(const Tally& other) {
      sum += other.sum;
      if (other.score > score || (other.score == score && other.token < token)) {
        score = other.score;
        token = other.token;
        logit = other.logit;
      }
    }
  };

  struct Shared {
    float logits[kShare];
    Tally warps[kWarps];
    Tally blocks[2][kBlocks];  // By turns, since a block may be one reduction ahead of another.
    int counts[4][256];
    int totals[256];
  };

 public:
  template <typename Args>
  static void Run(const Args&, const float* logits, const ports::SamplingRow* settings,
                  const ports::Adjustment* adjustments, const u32* masks, ports::Sample* samples, int rows) {
    LetNextStepStart();
    const int row = Block() / kBlocks;
    if (row >= rows) return;
    Sampler sampler(settings[row]);
    SyncCluster<kBlocks>();  // All blocks have started, so they can be written to.
    WaitForEarlierSteps();
    sampler.Sample(logits + static_cast<i64>(row) * Config::kVocabulary, adjustments, masks, samples[row]);
  }

 private:
  explicit Sampler(const ports::SamplingRow& settings)
      : shared_(SharedMemory<Shared, Config::kSharedBytes>()),
        settings_(settings),
        first_(Block() % kBlocks * kShare),
        count_(min(kShare, Config::kVocabulary - first_)) {}

  template <int kLanes>
  static Tally Combine(Tally tally) {
#pragma unroll
    for (int distance = kLanes / 2; distance > 0; distance /= 2) {
      const auto other = [&](auto value) { return __shfl_xor_sync(kAllLanes, value, distance); };
      tally.Add({other(tally.sum), other(tally.score), other(tally.token), other(tally.logit)});
    }
    return tally;
  }

  Tally AcrossCluster(Tally tally) {
    tally = Combine<32>(tally);
    if (Lane() == 0) shared_.warps[threadIdx.x / 32] = tally;
    __syncthreads();
    Tally(&blocks)[kBlocks] = shared_.blocks[reductions_++ % 2];
    if (threadIdx.x < 32) {
      tally = Combine<kWarps>(shared_.warps[Lane() % kWarps]);
      if (Lane() < kBlocks) *PeerPointer(&blocks[Block() % kBlocks], Lane()) = tally;
    }
    SyncCluster<kBlocks>();
    return Combine<kBlocks>(blocks[Lane() % kBlocks]);
  }

  // Calls `visit(tally, token, logit)` for the whole row.
  template <typename Visit>
  Tally Reduce(Visit&& visit) {
    Tally tally;
#pragma unroll 4
    for (int index = static_cast<int>(threadIdx.x); index < count_; index += Config::kThreads) {
      visit(tally, first_ + index, shared_.logits[index]);
    }
    return AcrossCluster(tally);
  }

  // The sum counts NaNs.
  static void KeepLargest(Tally& tally, int token, float logit) {
    tally.Add({logit != logit ? 1.0F : 0, logit, token, logit});
  }

  void Load(const float* logits) {
    float loaded[CeilDiv(kShare, Config::kThreads)];
#pragma unroll
    for (int each = 0; each < CeilDiv(kShare, Config::kThreads); ++each) {
      loaded[each] =
          logits[min(first_ + each * Config::kThreads + static_cast<int>(threadIdx.x), Config::kVocabulary - 1)];
    }
#pragma unroll
    for (int each = 0; each < CeilDiv(kShare, Config::kThreads); ++each) {
      const int index = each * Config::kThreads + static_cast<int>(threadIdx.x);
      if (index < count_) shared_.logits[index] = loaded[each];
    }
  }

  void Sample(const float* logits, const ports::Adjustment* adjustments, const u32* masks, ports::Sample& sample) {
    const bool writes = first_ == 0 && threadIdx.x == 0;
    Load(logits);
    Tally best = Reduce(KeepLargest);
    if (best.sum > 0 || fabsf(best.logit) == Infinity()) {
      if (writes) sample.token = ports::kNoToken;
      return;
    }

    float log_total = 0;
    if (settings_.top_logprobs >= 0) {
      log_total = best.logit +
                  logf(Reduce([&](Tally& tally, int, float logit) { tally.sum += __expf(logit - best.logit); }).sum);
      Tally last = best;
      for (int place = 0; place < settings_.top_logprobs; ++place) {
        if (place > 0) {
          last = Reduce([&](Tally& tally, int token, float logit) {
            if (logit < last.logit || (logit == last.logit && token > last.token)) KeepLargest(tally, token, logit);
          });
        }
        if (writes) {
          sample.top_tokens[place] = last.token == kNone ? ports::kNoToken : last.token;
          sample.top_logprobs[place] = last.score - log_total;
        }
      }
    }
    if (settings_.adjustment_count > 0) Adjust(adjustments + settings_.first_adjustment);
    if (settings_.mask > 0) Mask(masks + (settings_.mask - 1) * ports::MaskWords(Config::kVocabulary));
    if (settings_.adjustment_count > 0 || settings_.mask > 0) best = Reduce(KeepLargest);
    if (settings_.temperature > 0 && fabsf(best.logit) != Infinity()) best = Draw(best.logit);
    if (writes) {
      sample.token = best.token == kNone ? ports::kNoToken : best.token;
      if (settings_.top_logprobs >= 0 && best.token != kNone) sample.logprob = logits[best.token] - log_total;
    }
  }

  void Adjust(const ports::Adjustment* adjustments) {
    for (int index = static_cast<int>(threadIdx.x); index < settings_.adjustment_count; index += Config::kThreads) {
      const ports::Adjustment adjustment = adjustments[index];
      if (adjustment.token < first_ || adjustment.token >= first_ + count_) continue;
      float& logit = shared_.logits[adjustment.token - first_];
      logit = (logit > 0 ? logit / adjustment.penalty : logit * adjustment.penalty) + adjustment.bias;
    }
    __syncthreads();
  }

  void Mask(const u32* allowed) {
#pragma unroll 8
    for (int index = static_cast<int>(threadIdx.x); index < count_; index += Config::kThreads) {
      const int token = first_ + index;
      if ((allowed[token / 32] >> (token % 32) & 1) == 0) shared_.logits[index] = -Infinity();
    }
    __syncthreads();
  }

  // Selects by one byte at a time of an integer that sorts as the floats do.
  float KthLargest(int rank) {
    const auto flip = [](u32 bits, bool negative) { return negative ? ~bits : bits ^ 0x80000000; };
    for (int index = static_cast<int>(threadIdx.x); index < 4 * 256; index += Config::kThreads) {
      shared_.counts[index / 256][index % 256] = 0;
    }
    __syncthreads();
    u32 prefix = 0;
#pragma unroll 1
    for (int pass = 0; pass < 4; ++pass) {
      const int shift = 24 - 8 * pass;
      for (int index = static_cast<int>(threadIdx.x); index < count_; index += Config::kThreads) {
        const u32 bits = __float_as_uint(shared_.logits[index]);
        const u32 key = flip(bits, bits >> 31) >> shift;
        if (key >> 8 == prefix) atomicAdd(&shared_.counts[pass][key & 255], 1);
      }
      SyncCluster<kBlocks>();
      if (threadIdx.x < 256) {
        int total = 0;
#pragma unroll
        for (int block = 0; block < kBlocks; ++block) total += *PeerPointer(&shared_.counts[pass][threadIdx.x], block);
        shared_.totals[threadIdx.x] = total;
      }
      __syncthreads();
      // Each warp finds the byte for itself, a bit at a time: lane l holds the counts of bytes 8l to 8l + 7.
      const auto count_from = [&](int byte) {
        int count = 0;
#pragma unroll
        for (int own = 8 * Lane(); own < 8 * Lane() + 8; ++own) count += own >= byte ? shared_.totals[own] : 0;
        return __reduce_add_sync(kAllLanes, count);
      };
      int byte = 0;
#pragma unroll
      for (int bit = 128; bit > 0; bit /= 2) byte += count_from(byte + bit) >= rank ? bit : 0;
      rank -= count_from(byte + 1);
      prefix = prefix << 8 | byte;
    }
    return __uint_as_float(flip(prefix, prefix >> 31 == 0));
  }

  // Draws without regard to top_p, and while the winner lies outside it, draws again among the larger logits. The noise
  // stays the same, so this ends on the token that a draw from the top_p set alone would give.
  Tally Draw(float largest) {
    const bool ranked = settings_.top_k > 0 && settings_.top_k < Config::kVocabulary;
    const float least = ranked ? KthLargest(settings_.top_k) : -Infinity();
    const auto draw_above = [&](float floor) {
      return Reduce([&](Tally& tally, int token, float logit) {
        if (logit < least || logit <= floor) return;
        const float log_weight = (logit - largest) / settings_.temperature;
        const float weight = __expf(log_weight);
        if (weight < settings_.min_p) return;
        const float noise = ports::SamplingNoise(settings_.seed_low, settings_.seed_high, token);
        tally.Add({weight, log_weight - __logf(-logf(noise)), token, logit});
      });
    };
    Tally winner = draw_above(-Infinity());
    const float budget = settings_.top_p * winner.sum;
    while (settings_.top_p < 1) {
      const Tally above = draw_above(winner.logit);
      if (above.sum < budget || above.token == kNone) break;
      winner = above;
    }
    return winner;
  }

  Shared& shared_;
  const ports::SamplingRow settings_;
  const int first_;
  const int count_;
  int reductions_ = 0;
};

}  // namespace vlmc
