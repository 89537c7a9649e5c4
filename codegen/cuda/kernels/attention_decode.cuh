#pragma once

#include "codegen/cuda/kernels/softmax.cuh"

namespace vlmc {

// Attention for the sequences that have one token in the job, bound by latency and by the cache's bytes.
//
// A cluster takes one sequence and up to 16 query heads of one KV head, as the rows of an MMA. Its warps take turns at
// runs of 16 keys, each through a ring of its own. All runs but the last were written by earlier jobs, so they load
// while the previous step still runs. Each block then merges some columns of all warps' results, in a fixed order.
template <typename Config>
class DecodeAttention {
  using Cache = typename Config::Cache;
  using T = typename Cache::Operand;
  using Stored = typename Cache::Element;
  static constexpr int kHeadSize = Cache::kHeadSize;
  static constexpr int kGroup = Config::kQueryHeads / Cache::kHeads;
  static constexpr int kRows = Min(kGroup, 16);
  static constexpr int kRowTiles = CeilDiv(kGroup, 16);
  static constexpr int kSplits = Config::kSplits;
  static constexpr int kSlots = Config::kSlots;
  static constexpr int kWarps = Config::kThreads / 32;
  static constexpr int kWorkers = kWarps * kSplits;
  static constexpr int kRunBytes = 16 * kHeadSize * sizeof(Stored);
  static constexpr int kOwnPairs = kHeadSize / 2 / kSplits;
  static_assert(kHeadSize % 16 == 0 && kHeadSize % (8 * kSplits) == 0);

  using Queries = u32[kHeadSize / 16][4];

  struct Shared {
    Stored ring[kWarps][kSlots][2][16 * kHeadSize];
    float2 outputs[kWorkers][kRows][kOwnPairs];
    float2 peaks_and_weights[kWorkers][kRows];
    Barrier landed[kWarps][kSlots];
    Barrier merged;
  };

 public:
  // What a sequence's query heads are cut into.
  static constexpr int kItems = Cache::kHeads * kRowTiles;

  DecodeAttention() : shared_(SharedMemory<Shared, Config::kSharedBytes>()), warp_(Warp()), rank_(Block() % kSplits) {
    if (Lane() == 0) {
      for (Barrier& landed : shared_.landed[warp_]) landed.Init(1);
      if (warp_ == 0) shared_.merged.Init(1);
      Barrier::PublishInit();
      FenceAsyncProxy();
    }
  }

  template <typename Args>
  static void Run(const Args& args, const T* queries, const Stored* layer, const ports::SequenceRow* sequences,
                  const int* pages, int count) {
    using Epilogue = typename Config::Epilogue;
    LetNextStepStart();
    DecodeAttention block;
    for (int item = Block() / kSplits; item < count * kItems; item += static_cast<int>(gridDim.x) / kSplits) {
      const ports::SequenceRow sequence = sequences[item / kItems];
      if (sequence.token_count != 1) continue;
      const int token = sequence.first_token;
      block.Process(queries, layer, pages, sequence, item % kItems,
                    KeyRange::Of<Config::kWindow>(sequence.context_length - 1), [&](int pair) {
                      return
                          [&, pair, fetched = FetchAll<Epilogue, 0>(args, token, pair)](float2 sum, float, bool keep) {
                            Epilogue::template Finish<0>(args, token, pair, fetched, sum, {}, keep);
                          };
                    });
    }
    WaitForEarlierSteps();
  }

  // Attends to `keys`. For each pair of columns, `sink_of(pair)` gives a function that takes the result, the binary
  // logarithm of its softmax's denominator, and whether to keep them.
  template <typename SinkOf>
  void Process(const T* queries, const Stored* layer, const int* pages, const ports::SequenceRow& sequence, int item,
               KeyRange keys, SinkOf&& sink_of) {
    const int kv_head = item / kRowTiles;
    const int first_head = kv_head * kGroup + item % kRowTiles * 16;
    const int heads = min(kRows, (kv_head + 1) * kGroup - first_head);
    const typename Config::Index token = sequence.first_token;
    SoftmaxRows<T, kHeadSize> rows;
    Attend(rows, queries + (token * Config::kQueryHeads + first_head) * kHeadSize, heads,
           Cache::Tokens(layer, 0, 0, kv_head), pages + sequence.first_page, keys);
    if constexpr (Cache::kFp8) SortColumns(rows.output);
    Share(rows);
    Merge(first_head, heads, sink_of);
  }

 private:
  int Worker() const { return warp_ * kSplits + rank_; }

  static const Stored* RunIn(const Stored* head, int page, int plane, int run) {
    return Cache::Tokens(head, page, plane, 0) + run % (Cache::kPageTokens / 16) * 16 * kHeadSize;
  }

  void Request(const Stored* head, int page, int run, int slot) {
    if (Lane() != 0) return;
    Barrier& landed = shared_.landed[warp_][slot];
    landed.ArriveExpecting(2 * kRunBytes);
#pragma unroll
    for (int plane = 0; plane < 2; ++plane) {
      CopyAsync<Reuse::kNone>(shared_.ring[warp_][slot][plane], RunIn(head, page, plane, run), kRunBytes, landed);
    }
  }

  void Attend(SoftmaxRows<T, kHeadSize>& rows, const T* first_query, int heads, const Stored* head, const int* pages,
              KeyRange keys) {
    const int first_run = keys.first / 16 + Worker();
    const int last_run = keys.last / 16;
    const auto page_of = [&](int run) { return pages[min(run, last_run) / (Cache::kPageTokens / 16)]; };
    int first_pages[kSlots];
#pragma unroll
    for (int ahead = 0; ahead < kSlots; ++ahead) first_pages[ahead] = page_of(first_run + ahead * kWorkers);
    const int last_page = page_of(last_run);

    int last_slot = -1;
#pragma unroll
    for (int ahead = 0; ahead < kSlots; ++ahead) {
      const int run = first_run + ahead * kWorkers;
      const int slot = (ring_.slot + ahead) % kSlots;
      if (run < last_run) Request(head, first_pages[ahead], run, slot);
      if (run == last_run) last_slot = slot;
    }
    if (last_slot >= 0 && Lane() < 2) PrefetchToL2(RunIn(head, last_page, Lane(), last_run), kRunBytes);
    // After this, every block of the cluster has its barriers, and has finished merging the item before.
    SyncCluster<kSplits>();
    if (kSplits > 1 && threadIdx.x == 0) {
      shared_.merged.ArriveExpecting(sizeof shared_.outputs + sizeof shared_.peaks_and_weights);
    }
    WaitForEarlierSteps();
    if (last_slot >= 0) Request(head, last_page, last_run, last_slot);
    Queries queries;
#pragma unroll
    for (int step = 0; step < kHeadSize / 16; ++step) {
#pragma unroll
      for (int part = 0; part < 4; ++part) {
        const int row = min(FragmentRow() + (kRows > 8 ? part % 2 * 8 : 0), heads - 1);
        queries[step][part] =
            LoadAdjacent(first_query + row * kHeadSize + step * 16 + part / 2 * 8 + 2 * FragmentColumn()).bits;
      }
    }

    for (int run = first_run; run <= last_run; run += kWorkers, ring_.Advance()) {
      const int next_run = run + kSlots * kWorkers;
      const int next_page = page_of(next_run);
      shared_.landed[warp_][ring_.slot].Wait(ring_.parity);
      Accumulate(rows, queries, shared_.ring[warp_][ring_.slot], run * 16, keys);
      __syncwarp();
      if (next_run <= last_run) Request(head, next_page, next_run, ring_.slot);
    }
  }

  // 16 columns of 16 keys, as the operands of two MMAs: for the first eight keys, and for the others.
  static void LoadKeys(u32 (&to)[4], const Stored* run, int step) {
    if constexpr (Cache::kFp8) {
      u32 bytes[2];
      LoadMatrices(bytes, run + Cache::Offset(Lane() % 16, step * 16));
      const uint2 first = WidenFp8(bytes[0]);
      const uint2 second = WidenFp8(bytes[1]);
      Unpack({first.x, first.y, second.x, second.y}, to);
    } else {
      LoadMatrices(to, run + Cache::Offset(Lane() / 16 * 8 + Lane() % 8, step * 16 + Lane() / 8 % 2 * 8));
    }
  }

  // The same of the values: for the first eight columns, and for the others. In FP8, for the even and the odd ones.
  static void LoadValues(u32 (&to)[4], const Stored* run, int step) {
    if constexpr (Cache::kFp8) {
      u32 bytes[2];
      LoadMatrices<true>(bytes, run + Cache::Offset(Lane() % 16, step * 16));
      const uint2 first = WidenFp8(__byte_perm(bytes[0], 0, 0x3120));
      const uint2 second = WidenFp8(__byte_perm(bytes[1], 0, 0x3120));
      Unpack({first.x, second.x, first.y, second.y}, to);
    } else {
      LoadMatrices<true>(to, run + Cache::Offset(Lane() % 16, step * 16 + Lane() / 16 * 8));
    }
  }

  // From columns 2t, 2t + 8, 2t + 1 and 2t + 9 of each 16 to the order of fragments.
  static void SortColumns(float (&output)[kHeadSize / 2]) {
#pragma unroll
    for (int index = 0; index < kHeadSize / 8; ++index) {
      float* four = &output[index / 2 * 8 + index % 2 * 2 + 1];
      const float moved = four[0];
      four[0] = four[3];
      four[3] = moved;
    }
  }

  static void Accumulate(SoftmaxRows<T, kHeadSize>& rows, const Queries& queries,
                         const Stored (&run)[2][16 * kHeadSize], int first_key, KeyRange keys) {
    float scores[8] = {};
#pragma unroll
    for (int step = 0; step < kHeadSize / 16; ++step) {
      u32 block[4];
      LoadKeys(block, run[0], step);
      Mma<T>(scores, queries[step], block[0], block[1]);
      Mma<T>(scores + 4, queries[step], block[2], block[3]);
    }
    rows.Mask(scores, first_key, {keys, keys});
    u32 weights[1][4];
    rows.Exponentiate(scores, Config::kScale);
    rows.RescaleOutput();
    rows.PackWeights(scores, weights);

    // Slots past the context hold anything, and a weight of 0 would not hide a NaN.
    const auto mask = [&](int key) { return (key <= keys.last ? 0xFFFFU : 0) | (key < keys.last ? 0xFFFF0000U : 0); };
    const u32 masks[2] = {mask(first_key + 2 * FragmentColumn()), mask(first_key + 8 + 2 * FragmentColumn())};
#pragma unroll
    for (int step = 0; step < kHeadSize / 16; ++step) {
      u32 block[4];
      LoadValues(block, run[1], step);
      Mma<T>(&rows.output[8 * step], weights[0], block[0] & masks[0], block[1] & masks[1]);
      Mma<T>(&rows.output[8 * step + 4], weights[0], block[2] & masks[0], block[3] & masks[1]);
    }
  }

  void Send(float2& place, float2 value, int rank) {
    if constexpr (kSplits == 1) {
      place = value;
    } else {
      SendToPeer(&place, value, shared_.merged, rank);
    }
  }

  void Share(const SoftmaxRows<T, kHeadSize>& rows) {
#pragma unroll
    for (int half = 0; half < CeilDiv(kRows, 8); ++half) {
      const float weight = SumOfLanes<4>(rows.weight[half]);
      const int row = half * 8 + FragmentRow();
      if (row >= kRows) continue;
#pragma unroll
      for (int eight = 0; eight < kHeadSize / 8; ++eight) {
        const float* output = &rows.output[4 * eight + 2 * half];
        Send(shared_.outputs[Worker()][row][4 * eight % kOwnPairs + FragmentColumn()], {output[0], output[1]},
             4 * eight / kOwnPairs);
      }
      for (int rank = FragmentColumn(); rank < kSplits; rank += 4) {
        Send(shared_.peaks_and_weights[Worker()][row], {rows.peak[half], weight}, rank);
      }
    }
    if constexpr (kSplits == 1) {
      __syncthreads();
    } else {
      shared_.merged.Wait(merges_++ % 2);
    }
  }

  template <typename SinkOf>
  void Merge(int first_head, int heads, SinkOf&& sink_of) const {
    constexpr int kPairs = kRows * kOwnPairs;
    // Lanes that share an output, where there are threads to spare.
    constexpr int kLanes = kPairs * 4 <= Config::kThreads ? 4 : kPairs * 2 <= Config::kThreads ? 2 : 1;
    static_assert(kWorkers % kLanes == 0);
    for (int first = 0; first < kPairs; first += Config::kThreads / kLanes) {
      const int index = first + static_cast<int>(threadIdx.x) / kLanes;
      const int row = min(index / kOwnPairs, heads - 1);
      const int pair = (first_head + row) * (kHeadSize / 2) + rank_ * kOwnPairs + index % kOwnPairs;
      const auto sink = sink_of(pair);
      float peak = -Infinity();
#pragma unroll
      for (int worker = 0; worker < kWorkers; worker += kLanes) {
        peak = fmaxf(peak, shared_.peaks_and_weights[worker + Lane() % kLanes][row].x);
      }
      peak = MaxOfLanes<kLanes>(peak);
      float2 sum = {};
      float weight = 0;
#pragma unroll
      for (int worker = 0; worker < kWorkers; worker += kLanes) {
        const float2 part = shared_.peaks_and_weights[worker + Lane() % kLanes][row];
        const float2 output = shared_.outputs[worker + Lane() % kLanes][row][index % kOwnPairs];
        const float shrink = Exp2(part.x - peak);
        weight = fmaf(part.y, shrink, weight);
        sum = {fmaf(output.x, shrink, sum.x), fmaf(output.y, shrink, sum.y)};
      }
      weight = SumOfLanes<kLanes>(weight);
      const float share = __fdividef(1, weight);
      sum = {SumOfLanes<kLanes>(sum.x) * share, SumOfLanes<kLanes>(sum.y) * share};
      sink(sum, peak + __log2f(weight), index < heads * kOwnPairs && Lane() % kLanes == 0);
    }
  }

  Shared& shared_;
  const int warp_;
  const int rank_;
  RingCursor<kSlots> ring_;
  int merges_ = 0;
};

}  // namespace vlmc
