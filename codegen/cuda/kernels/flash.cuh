#pragma once

#include "codegen/cuda/kernels/softmax.cuh"

namespace vlmc {

// Flash attention on `wgmma`, a tile of query rows at a time. A block takes 64 rows for each of its warpgroups.
// The softmax of one page runs while the values of the page before it are multiplied. Pages are summed in order,
// whatever the batch.
//
// FP8 pages land in a ring of their own, and all threads widen them into the ring that the tensor cores read.
//
// A tile says what its rows are, and which keys they see:
//   first_row, last_row, kv_head
//   key_count                       later slots hold anything
//   Token(row), Head(row), Keys(row)
//   Page(index)                     of the cache
template <typename Config>
class Flash {
  using Cache = typename Config::Cache;
  using T = typename Cache::Operand;
  using Stored = typename Cache::Element;
  using Epilogue = typename Config::Epilogue;
  static constexpr int kHeadSize = Cache::kHeadSize;
  static constexpr int kKeys = Cache::kPageTokens;
  static constexpr int kSteps = CeilDiv(kHeadSize, 16);
  static constexpr int kWarpgroups = Config::kThreads / 128;

  static constexpr int kStages = Config::kStages;
  // Pages in flight. The other stages let warpgroups lag without holding up the thread that copies.
  static constexpr int kAhead = (kStages + 1) / 2;
  static_assert(kAhead < kStages);
  static constexpr int kNarrowStages = kAhead + 1;
  static constexpr int kBlockBytes = 8 * kHeadSize * sizeof(T);  // Eight keys.

  using Scores = float[kKeys / 2];
  using Weights = u32[kKeys / 16][4];
  using Output = float[kHeadSize / 2];

  struct Shared {
    T ring[kStages][2][kKeys * kHeadSize];
    // Not in registers: ptxas 13.0 can reuse the register operands of a `wgmma` that a loop needs again.
    T queries[kWarpgroups][8][2 * kSteps][8][8];
    Optional<Cache::kFp8, uint4[kNarrowStages][2][kKeys * kHeadSize / 16]> narrow;
    Barrier landed[kStages];
    Barrier drained[kStages];
    Optional<Cache::kFp8, Barrier[kNarrowStages]> narrow_landed;
  };

  // A head of 16n + 8 columns ends with a step that starts 8 columns early, where the queries are given zeros.
  static constexpr int FirstColumnOf(int step) { return Min(16 * step, kHeadSize - 16); }

  template <typename Planes>
  static void CopyPage(Planes& to, const Stored* layer, int page, int kv_head, Barrier& landed) {
    landed.ArriveExpecting(sizeof to);
#pragma unroll
    for (int plane = 0; plane < 2; ++plane) {
      CopyAsync<Reuse::kSome>(to[plane], Cache::Tokens(layer, page, plane, kv_head), sizeof to[0], landed);
    }
  }

  // Its slot must be free: the page kNarrowStages before it has landed in the wide ring.
  void RequestNarrow(const Stored* layer, int page, int kv_head) {
    if constexpr (Cache::kFp8) {
      if (threadIdx.x == 0) {
        CopyPage(shared_.narrow[narrow_filling_.slot], layer, page, kv_head,
                 shared_.narrow_landed[narrow_filling_.slot]);
      }
      __syncwarp();
      narrow_filling_.Advance();
    }
  }

  void Widen() {
    constexpr int kChunks = 2 * kKeys * kHeadSize / 16;
    shared_.drained[filling_.slot].Wait(filling_.parity ^ 1);
    shared_.narrow_landed[narrow_.slot].Wait(narrow_.parity);
    const uint4* from = shared_.narrow[narrow_.slot][0];
    auto* to = reinterpret_cast<uint4*>(shared_.ring[filling_.slot]);
#pragma unroll
    for (int first = 0; first < kChunks; first += Config::kThreads) {
      const u32 chunk = first + threadIdx.x;
      if (first + Config::kThreads > kChunks && chunk >= kChunks) break;
      const uint4 bytes = from[chunk];
      const uint2 wide[4] = {WidenFp8(bytes.x), WidenFp8(bytes.y), WidenFp8(bytes.z), WidenFp8(bytes.w)};
      to[chunk / 8 * 16 + chunk % 8] = {wide[0].x, wide[1].x, wide[2].x, wide[3].x};
      to[chunk / 8 * 16 + chunk % 8 + 8] = {wide[0].y, wide[1].y, wide[2].y, wide[3].y};
    }
    FenceAsyncProxy();
    __syncwarp();
    if (Lane() == 0) shared_.landed[filling_.slot].Arrive();
    narrow_.Advance();
  }

  // Fills the next stage of the ring.
  void Request(const Stored* layer, int page, int kv_head) {
    if constexpr (Cache::kFp8) {
      Widen();
    } else if (threadIdx.x == 0) {
      shared_.drained[filling_.slot].Wait(filling_.parity ^ 1);
      CopyPage(shared_.ring[filling_.slot], layer, page, kv_head, shared_.landed[filling_.slot]);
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
    constexpr int kChunksEach = CeilDiv(kSteps, 2);
    uint4 chunks[2][kChunksEach];
    const auto block_of = [](int chunk) { return min(4 * chunk + FragmentColumn(), 2 * kSteps - 1); };
#pragma unroll
    for (int index = 0; index < 2 * kChunksEach; ++index) {
      const int block = block_of(index / 2);
      chunks[index % 2][index / 2] =
          *reinterpret_cast<const uint4*>(heads[index % 2] + FirstColumnOf(block / 2) + block % 2 * 8);
    }
#pragma unroll
    for (int index = 0; index < 2 * kChunksEach; ++index) {
      const int block = block_of(index / 2);
      const bool repeated = kHeadSize % 16 != 0 && block == 2 * kSteps - 2;
      *reinterpret_cast<uint4*>(shared_.queries[warp_ / 4][warp_ % 4 * 2 + index % 2][block][FragmentRow()]) =
          repeated ? uint4{} : chunks[index % 2][index / 2];
    }
    PublishToWarpgroup();
  }

  // Slots past the context hold anything, and a weight of 0 would not hide a NaN. Each warpgroup clears them all.
  void ClearValuesFrom(int first_key) {
    for (int chunk = static_cast<int>(threadIdx.x) % 128; chunk < kKeys * kHeadSize / 8; chunk += 128) {
      if (chunk / kHeadSize * 8 + chunk % 8 < first_key) continue;
      reinterpret_cast<uint4*>(shared_.ring[ring_.slot][1])[chunk] = {};
    }
    PublishToWarpgroup();
  }

  void MultiplyKeys(Scores& scores) {
    const SharedOperand queries = SharedOperand::Blocked(shared_.queries[warp_ / 4], 128, sizeof shared_.queries[0][0]);
    const SharedOperand keys = SharedOperand::Blocked(shared_.ring[ring_.slot][0], 128, kBlockBytes);
    BeginWgmmas();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      Config::ScoreWgmma::Multiply(scores, queries + step * 256, keys + FirstColumnOf(step) * 16, step > 0);
    }
    CommitWgmmas();
  }

  void MultiplyValues(Output& output, Weights& weights, int stage) {
    const SharedOperand values = SharedOperand::Blocked(shared_.ring[stage][1], kBlockBytes, 128);
    Pin(output);
#pragma unroll
    for (auto& operand : weights) Pin(operand);
    BeginWgmmas();
#pragma unroll
    for (int step = 0; step < kKeys / 16; ++step) {
      Config::OutputWgmma::Multiply(output, weights[step], values + step * 2 * kBlockBytes, true);
    }
    CommitWgmmas();
  }

  void EndValues(Output& output, int stage) {
    WaitForWgmmas<0>();
    Pin(output);
    if (threadIdx.x % 128 == 0) shared_.drained[stage].Arrive();
  }

 public:
  static constexpr int kRows = 64 * kWarpgroups;

  Flash() : shared_(SharedMemory<Shared, Config::kSharedBytes>()), warp_(Warp()) {
    if (threadIdx.x == 0) {
      for (Barrier& landed : shared_.landed) landed.Init(Cache::kFp8 ? 4 * kWarpgroups : 1);
      if constexpr (Cache::kFp8) {
        for (Barrier& landed : shared_.narrow_landed) landed.Init(1);
      }
      for (Barrier& drained : shared_.drained) drained.Init(kWarpgroups);
      FenceAsyncProxy();
    }
    __syncthreads();
  }

  template <typename Args, typename Tile>
  void Attend(const Args& args, const T* queries, const Stored* layer, const Tile& tile) {
    // Rows past the tile's end repeat its last.
    const int warp_row = tile.first_row + warp_ * 16;
    const int own_rows[2] = {min(warp_row + FragmentRow(), tile.last_row),
                             min(warp_row + FragmentRow() + 8, tile.last_row)};
    const KeyRange own_keys[2] = {tile.Keys(own_rows[0]), tile.Keys(own_rows[1])};
    // Pages inside this range need no mask in this warp.
    const KeyRange common = {tile.Keys(min(warp_row + 15, tile.last_row)).first,
                             tile.Keys(min(warp_row, tile.last_row)).last};
    const int first_page = tile.Keys(tile.first_row).first / kKeys;
    const int last_page = tile.Keys(tile.last_row).last / kKeys;
    WaitForEarlierSteps();
    for (int page = first_page; page <= min(last_page, first_page + kAhead); ++page) {
      RequestNarrow(layer, tile.Page(page), tile.kv_head);
    }
    for (int page = first_page; page <= min(last_page, first_page + kAhead); ++page) {
      Request(layer, tile.Page(page), tile.kv_head);
    }

    const auto query_of = [&](int row) {
      return queries + (typename Config::Index{tile.Token(row)} * Config::kQueryHeads + tile.Head(row)) * kHeadSize;
    };
    StageQueries({query_of(own_rows[0]), query_of(own_rows[1])});
    SoftmaxRows<T, kHeadSize> rows;
    Scores scores;
    Weights weights;
    int next_narrow = tile.Page(min(first_page + kNarrowStages, last_page));  // Looked up a page early.
    const auto start_scores = [&](int page) {
      shared_.landed[ring_.slot].Wait(ring_.parity);
      if (page + kNarrowStages <= last_page) RequestNarrow(layer, next_narrow, tile.kv_head);
      next_narrow = tile.Page(min(page + 1 + kNarrowStages, last_page));
      if ((page + 1) * kKeys > tile.key_count) ClearValuesFrom(tile.key_count - page * kKeys);
      MultiplyKeys(scores);
    };
    const auto exponentiate = [&](int page) {
      Pin(scores);
      if (page * kKeys < common.first || (page + 1) * kKeys - 1 > common.last)
        rows.Mask(scores, page * kKeys, own_keys);
      rows.Exponentiate(scores, Config::kScale);
      Pin(scores);
    };

    start_scores(first_page);
    WaitForWgmmas<0>();

    exponentiate(first_page);
    rows.PackWeights(scores, weights);
#pragma unroll 1
    for (int page = first_page + 1; page <= last_page; ++page) {
      const int wanted = tile.Page(min(page + kAhead, last_page));
      const int previous = ring_.slot;
      ring_.Advance();
      start_scores(page);
      MultiplyValues(rows.output, weights, previous);
      WaitForWgmmas<1>();
      exponentiate(page);
      // Far into a row, its peak seldom moves. The branch also stops ptxas from moving the wait above the softmax.
      if (__any_sync(kAllLanes, rows.shrink[0] != 1 || rows.shrink[1] != 1)) {
        WaitForWgmmas<0>();
        Pin(rows.output);
        rows.RescaleOutput();
      }
      EndValues(rows.output, previous);

      if (page + kAhead <= last_page) Request(layer, wanted, tile.kv_head);
      rows.PackWeights(scores, weights);
    }
    MultiplyValues(rows.output, weights, ring_.slot);
    EndValues(rows.output, ring_.slot);
    ring_.Advance();

#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float share = __fdividef(1, SumOfLanes<4>(rows.weight[half]));
      const int token = tile.Token(own_rows[half]);
#pragma unroll
      for (int eight = 0; eight < kHeadSize / 8; ++eight) {
        const int pair = tile.Head(own_rows[half]) * (kHeadSize / 2) + eight * 4 + FragmentColumn();
        const float* output = &rows.output[4 * eight + 2 * half];
        Epilogue::template Finish<0>(args, token, pair, FetchAll<Epilogue, 0>(args, token, pair),
                                     {output[0] * share, output[1] * share}, {},
                                     warp_row + FragmentRow() + 8 * half <= tile.last_row);
      }
    }
  }

 private:
  Shared& shared_;
  const int warp_;
  RingCursor<kStages> ring_;
  RingCursor<kStages> filling_;
  RingCursor<kNarrowStages> narrow_;
  RingCursor<kNarrowStages> narrow_filling_;
};

}  // namespace vlmc
