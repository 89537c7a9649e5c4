#pragma once

#include "codegen/cuda/kernels/attention_decode.cuh"

// Decode attention over long contexts, in two kernels. The job's page lists, joined, are cut into kParts equal parts,
// so all SMs have the same work however the lengths differ. The first kernel attends to each sequence's keys inside
// each part, and the second merges those results in a fixed order. The cuts depend on the other sequences.
namespace vlmc {

template <typename Config>
class LongAttention {
  using Cache = typename Config::Cache;
  static constexpr int kPageRuns = Cache::kPageTokens / 16;
  static constexpr int kHeadPairs = Cache::kHeadSize / 2;
  static constexpr int kPairs = Config::kQueryHeads * kHeadPairs;

 public:
  // Of part p and sequence s at p + s, which no other two share since both only grow.
  struct Partial {
    float2 results[kPairs];
    float levels[Config::kQueryHeads];  // What each head's result weighs, as a binary logarithm.
  };

  template <typename Args>
  static void Attend(const Args&, const typename Cache::Operand* queries, const typename Cache::Element* layer,
                     const ports::SequenceRow* sequences, const int* pages, int count, void* scratch) {
    using Attention = DecodeAttention<Config>;
    static_assert(Config::kSplits == 1);
    LetNextStepStart();
    Attention block;
    const int part = Block() / Attention::kItems;
    const int share = RunsOfAPart(sequences[count - 1]);
    const auto first_run_of = [&](int index) { return sequences[index].first_page * kPageRuns; };
    for (int index = LastStartingBy(part * share, count, first_run_of); index < count; ++index) {
      const ports::SequenceRow sequence = sequences[index];
      const int first_run = part * share - sequence.first_page * kPageRuns;  // In the sequence.
      if (first_run + share <= 0) break;
      const KeyRange all = KeysOf(sequence);
      if (first_run > all.last / 16 || first_run + share <= all.first / 16) continue;
      const int end_run = min(first_run + share, all.last / 16 + 1);
      const KeyRange keys = {max(all.first, 16 * max(first_run, 0)), min(all.last, 16 * end_run - 1)};
      Partial& partial = static_cast<Partial*>(scratch)[part + index];
      block.Process(queries, layer, pages, sequence, Block() % Attention::kItems, keys, [&](int pair) {
        return [&, pair](float2 result, float level, bool keep) {
          if (keep) partial.results[pair] = result;
          if (keep && pair % kHeadPairs == 0) partial.levels[pair / kHeadPairs] = level;
        };
      });
    }
    WaitForEarlierSteps();
  }

  template <typename Args>
  static void Merge(const Args& args, const ports::SequenceRow* sequences, int count, const void* scratch) {
    using Epilogue = typename Config::Epilogue;
    constexpr int kLanes = 8;  // That share a pair.
    static_assert(kPairs * kLanes % 32 == 0);
    LetNextStepStart();
    const int share = RunsOfAPart(sequences[count - 1]);
    WaitForEarlierSteps();
    for (int item = (Block() * Config::kThreads + static_cast<int>(threadIdx.x)) / kLanes; item < count * kPairs;
         item += static_cast<int>(gridDim.x) * Config::kThreads / kLanes) {
      const int pair = item % kPairs;
      const ports::SequenceRow sequence = sequences[item / kPairs];
      const typename Epilogue::Fetched fetched = FetchAll<Epilogue, 0>(args, sequence.first_token, pair);
      const KeyRange keys = KeysOf(sequence);
      const auto part_of = [&](int key) { return (sequence.first_page * kPageRuns + key / 16) / share; };
      float peak = -1e30F;
      float weight = 0;
      float2 sum = {};
#pragma unroll 4
      for (int part = part_of(keys.first) + Lane() % kLanes; part <= part_of(keys.last); part += kLanes) {
        const Partial& partial = static_cast<const Partial*>(scratch)[part + item / kPairs];
        const float level = partial.levels[pair / kHeadPairs];
        const float2 result = partial.results[pair];
        const float most = fmaxf(peak, level);
        const float shrink = Exp2(peak - most);
        const float own = Exp2(level - most);
        peak = most;
        weight = fmaf(weight, shrink, own);
        sum = op::add_scaled({sum.x * shrink, sum.y * shrink}, result, own);
      }
      float shrink = Exp2(peak - MaxOfLanes<kLanes>(peak));
      shrink = __fdividef(shrink, SumOfLanes<kLanes>(weight * shrink));
      sum = {SumOfLanes<kLanes>(sum.x * shrink), SumOfLanes<kLanes>(sum.y * shrink)};
      Epilogue::template Finish<0>(args, sequence.first_token, pair, fetched, sum, {}, Lane() % kLanes == 0);
    }
  }

 private:
  static KeyRange KeysOf(const ports::SequenceRow& sequence) {
    return KeyRange::Of<Config::kWindow>(sequence.context_length - 1);
  }

  // A run is 16 keys.
  static int RunsOfAPart(const ports::SequenceRow& last) {
    return CeilDiv(last.first_page * kPageRuns + CeilDiv(last.context_length, 16), Config::kParts);
  }
};

}  // namespace vlmc
