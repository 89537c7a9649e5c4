#pragma once

#include "codegen/cuda/kernels/softmax.cuh"

namespace vlmc {

// Flash attention on `wgmma` for the sequences that have several tokens in the job.
//
// The rows of a KV head are (token, query head) pairs, so its query heads share each page that is loaded. A block takes
// 64 rows for each of its warpgroups, which drift apart so that one's softmax overlaps another's products. Pages are
// summed in order, whatever the batch.
template <typename Config>
class PrefillAttention {
  using Cache = typename Config::Cache;
  using T = typename Cache::Element;
  using Epilogue = typename Config::Epilogue;
  static constexpr int kHeadSize = Cache::kHeadSize;
  static constexpr int kKeys = Cache::kPageTokens;
  static constexpr int kGroup = Config::kQueryHeads / Cache::kHeads;
  static constexpr int kWarpgroups = Config::kThreads / 128;
  static constexpr int kRows = 64 * kWarpgroups;
  static constexpr int kStages = Config::kStages;
  // Pages in flight. The other stages let warpgroups lag without holding up the thread that copies.
  static constexpr int kAhead = (kStages + 1) / 2;
  static constexpr int kBlockBytes = 8 * kHeadSize * sizeof(T);  // Eight keys.

  struct Shared {
    T ring[kStages][2][kKeys * kHeadSize];
    // Not in registers: ptxas 13.0 can reuse the register operands of a `wgmma` that a loop needs again.
    T queries[kWarpgroups][64 * kHeadSize];
    Barrier landed[kStages];
    Barrier drained[kStages];
  };

 public:
  template <typename Args>
  static void Run(const Args& args, const T* queries, const T* layer, const ports::SequenceRow* sequences,
                  const int* pages, const int* sequence_count) {
    LetNextStepStart();
    PrefillAttention block;
    if (threadIdx.x == 0) {
      for (Barrier& landed : block.shared_.landed) landed.Init(1);
      for (Barrier& drained : block.shared_.drained) drained.Init(kWarpgroups);
      FenceAsyncProxy();
    }
    // Numbering each sequence's row tiles from here leaves some numbers unused, but needs no prefix sum.
    const auto first_tile_of = [&](int index) { return sequences[index].first_token * kGroup / kRows + index; };
    const int count = *sequence_count;
    const int items =
        (first_tile_of(count - 1) + CeilDiv(sequences[count - 1].token_count * kGroup, kRows)) * Cache::kHeads;
    __syncthreads();
    WaitForEarlierSteps();

    // Late tiles see the most keys. They go first, and every other round runs backwards, which evens out the blocks.
    const int blocks = static_cast<int>(gridDim.x);
    for (int round = 0; round * blocks < items; ++round) {
      const int item = items - 1 - round * blocks - (round % 2 == 0 ? Block() : blocks - 1 - Block());
      if (item < 0) continue;
      const int tile = item / Cache::kHeads;
      int index = 0;
      for (int end = count; end - index > 1;) {
        const int middle = (index + end) / 2;
        (first_tile_of(middle) <= tile ? index : end) = middle;
      }
      const ports::SequenceRow sequence = sequences[index];
      const int first_row = (tile - first_tile_of(index)) * kRows;
      if (sequence.token_count == 1 || first_row >= sequence.token_count * kGroup) continue;
      block.Attend(args, queries, layer, pages + sequence.first_page, sequence, item % Cache::kHeads, first_row);
    }
  }

 private:
  PrefillAttention() : shared_(SharedMemory<Shared, Config::kSharedBytes>()), warp_(Warp()) {}

  void Request(const T* layer, int page, int kv_head) {
    if (threadIdx.x == 0) {
      shared_.drained[filling_.slot].Wait(filling_.parity ^ 1);
      Barrier& landed = shared_.landed[filling_.slot];
      landed.ArriveExpecting(sizeof shared_.ring[0]);
#pragma unroll
      for (int plane = 0; plane < 2; ++plane) {
        CopyAsync<Reuse::kSome>(shared_.ring[filling_.slot][plane], Cache::Tokens(layer, page, plane, kv_head),
                                sizeof shared_.ring[0][0], landed);
      }
    }
    __syncwarp();
    filling_.Advance();
  }

  void PublishToWarpgroup() const {
    FenceAsyncProxy();
    SyncThreadsOf<128>(1 + warp_ / 4);
  }

  // `heads` are those of the warp's rows g and g + 8.
  void StageQueries(const T* const (&heads)[2]) {
    uint4 chunks[2][CeilDiv(kHeadSize, 32)];
    const auto column_of = [](int chunk) { return min(chunk * 32 + FragmentColumn() * 8, kHeadSize - 8); };
#pragma unroll
    for (int index = 0; index < 2 * CeilDiv(kHeadSize, 32); ++index) {
      chunks[index % 2][index / 2] = *reinterpret_cast<const uint4*>(heads[index % 2] + column_of(index / 2));
    }
#pragma unroll
    for (int index = 0; index < 2 * CeilDiv(kHeadSize, 32); ++index) {
      const int offset = Cache::Offset(warp_ % 4 * 16 + index % 2 * 8 + FragmentRow(), column_of(index / 2));
      *reinterpret_cast<uint4*>(&shared_.queries[warp_ / 4][offset]) = chunks[index % 2][index / 2];
    }
    PublishToWarpgroup();
  }

  // Slots past the context hold anything, and a weight of 0 would not hide a NaN. Each warpgroup clears them all.
  void ClearValuesFrom(int first_key) {
    for (int chunk = static_cast<int>(threadIdx.x) % 128; chunk < kKeys * kHeadSize / 8; chunk += 128) {
      if (chunk / kHeadSize * 8 + chunk % 8 >= first_key)
        reinterpret_cast<uint4*>(shared_.ring[ring_.slot][1])[chunk] = {};
    }
    PublishToWarpgroup();
  }

  template <typename Args>
  void Attend(const Args& args, const T* queries, const T* layer, const int* pages, const ports::SequenceRow& sequence,
              int kv_head, int first_row) {
    const int last_row = min(first_row + kRows, sequence.token_count * kGroup) - 1;
    const auto keys_of = [&](int row) {
      return KeyRange::Of<Config::kWindow>(sequence.context_length - sequence.token_count +
                                           min(row, last_row) / kGroup);
    };
    const int first_page = keys_of(first_row).first / kKeys;
    const int last_page = keys_of(last_row).last / kKeys;
    for (int page = first_page; page <= min(last_page, first_page + kAhead - 1); ++page)
      Request(layer, pages[page], kv_head);

    const int own_row = first_row + warp_ * 16 + FragmentRow();
    const auto token_of = [&](int row) { return sequence.first_token + min(row, last_row) / kGroup; };
    const auto head_of = [&](int row) { return kv_head * kGroup + min(row, last_row) % kGroup; };
    const auto query_of = [&](int row) {
      return queries + (token_of(row) * Config::kQueryHeads + head_of(row)) * kHeadSize;
    };
    SoftmaxRows<T, kHeadSize> rows;
    StageQueries({query_of(own_row), query_of(own_row + 8)});
    const SharedOperand own_queries = SharedOperand::Blocked(shared_.queries[warp_ / 4], 128, kBlockBytes);
    // Pages inside this range need no mask in this warp.
    const KeyRange common = {keys_of(first_row + warp_ * 16 + 15).first, keys_of(first_row + warp_ * 16).last};

    int next_page = pages[min(first_page + kAhead, last_page)];
    for (int page = first_page; page <= last_page; ++page, ring_.Advance()) {
      if (page + kAhead <= last_page) Request(layer, next_page, kv_head);
      next_page = pages[min(page + kAhead + 1, last_page)];
      const int first_key = page * kKeys;
      shared_.landed[ring_.slot].Wait(ring_.parity);
      if (first_key + kKeys > sequence.context_length) ClearValuesFrom(sequence.context_length - first_key);

      float scores[kKeys / 2];
      const SharedOperand keys = SharedOperand::Blocked(shared_.ring[ring_.slot][0], 128, kBlockBytes);
      BeginWgmmas();
#pragma unroll
      for (int step = 0; step < kHeadSize / 16; ++step) {
        Config::ScoreWgmma::Multiply(scores, own_queries + step * 256, keys + step * 256, step > 0);
      }
      CommitWgmmas();
      WaitForWgmmas<0>();
      Pin(scores);

      if (first_key < common.first || first_key + kKeys - 1 > common.last) {
        rows.Mask(scores, first_key, {keys_of(own_row), keys_of(own_row + 8)});
      }
      u32 weights[kKeys / 16][4];
      rows.Weigh(scores, Config::kScale, weights);

      const SharedOperand values = SharedOperand::Blocked(shared_.ring[ring_.slot][1], kBlockBytes, 128);
      Pin(rows.output);
#pragma unroll
      for (auto& operand : weights) Pin(operand);
      BeginWgmmas();
#pragma unroll
      for (int step = 0; step < kKeys / 16; ++step) {
        Config::OutputWgmma::Multiply(rows.output, weights[step], values + step * 2 * kBlockBytes, true);
      }
      CommitWgmmas();
      WaitForWgmmas<0>();
      Pin(rows.output);
      if (threadIdx.x % 128 == 0) shared_.drained[ring_.slot].Arrive();
    }

#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float share = __fdividef(1, SumOfLanes<4>(rows.weight[half]));
      const int row = own_row + 8 * half;
      if (row > last_row) continue;
#pragma unroll
      for (int eight = 0; eight < kHeadSize / 8; ++eight) {
        const int pair = head_of(row) * (kHeadSize / 2) + eight * 4 + FragmentColumn();
        const float* output = &rows.output[4 * eight + 2 * half];
        Epilogue::template Finish<0>(args, token_of(row), pair, FetchAll<Epilogue, 0>(args, token_of(row), pair),
                                     {output[0] * share, output[1] * share}, 0);
      }
    }
  }

  Shared& shared_;
  const int warp_;
  RingCursor<kStages> ring_;
  RingCursor<kStages> filling_;
};

}  // namespace vlmc
