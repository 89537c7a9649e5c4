#pragma once

#include "codegen/cuda/kernels/matmul_operands.cuh"
#include "codegen/cuda/kernels/matvec_operand.cuh"

namespace vlmc {

// A matmul of up to four rows, bound by the weights' bytes.
//
// A block owns a run of tiles, and each of its teams of warps an equal, contiguous share of their units. One more warp
// streams those through a ring, which fills while the previous step still runs. Every block computes the whole
// prologue. Sums are taken in a fixed order that depends on the configuration, and not on the other rows.
// With experts, each row is such a matmul of its own, on kBlocks blocks.
template <typename Config>
class Matvec {
  using Unit = typename Config::Unit;
  using Prologue = typename Config::Prologue;
  using Epilogue = typename Config::Epilogue;
  static constexpr int kRows = Config::kRows;
  static constexpr int kWarps = Config::kThreads / 32 - 1;  // Those that multiply.
  static constexpr int kTeams = Config::kTeams;
  static constexpr int kMembers = kWarps / kTeams;  // Each takes one unit of a stage.
  static constexpr int kStages = Config::kStages;
  static constexpr int kMostTiles = CeilDiv(Config::kTiles, Config::kBlocks);
  static constexpr int kTileUnits = CeilDiv(Config::kDepth, Unit::kDepth);
  static constexpr int kSpans = CeilDiv(Config::kDepth, 128);
  static constexpr int kSpansEach = CeilDiv(kSpans, kWarps);
  // Rows whose loads are in flight together, as far as registers allow.
  static constexpr int kRowsAtOnce = kRows * kSpansEach <= 4 ? kRows : 1;
  static constexpr bool kRouted = Config::kRouting != Routing::kNone;
  static_assert(Prologue::kNorm != Norm::kLayer && (!kRouted || kRows == 1));
  static_assert(kRows == 1 || kRows == 2 || kRows == 4);
  static_assert(kWarps % kTeams == 0 && Config::kStagesInFlight <= kStages);

  struct Shared {
    Unit ring[kStages][kTeams][kMembers];
    StagedSpan<Unit> spans[kSpans][kRows];
    // Team t's sums for the block's tile i are at i + t, which no other team shares since both only grow.
    float2 partial[kMostTiles + kTeams][kMembers][kRows][8];
    float squares[kRows][kWarps];
    Optional<Config::kInputScales == InputScales::kRow, float[kRows][kWarps]> largest;
    // Shared by all warps: an SM with more than about 32 barriers in use copies at a third of the speed.
    Barrier landed[kStages];
    Barrier drained[kStages];
  };

 public:
  template <typename Args>
  static void Run(const Args& args, const MatmulOperands<Unit>& operands) {
    AdmitNextStep<Config, false>();
    Matvec block(kRows == 1 ? 1 : operands.rows);
    if (block.tiles_ == 0 || (kRouted && FirstRow() >= operands.rows)) return WaitForEarlierSteps();
    block.Prepare();
    AdmitNextStep<Config, true>();
    const int expert_tile = kRouted ? operands.ExpertOf(FirstRow()) * Config::kTiles : 0;
    if (block.warp_ == kWarps) {
      if (Lane() == 0) block.Stream(operands.weights + static_cast<i64>(expert_tile + block.first_tile_) * kTileUnits);
      return;
    }

    const auto scales_of = [&](const Output& output) {
      return PairScales<Config>(operands, 8 * expert_tile + max(output.pair, 0));
    };
    const Output output = block.OutputOf(static_cast<int>(threadIdx.x));
    typename Epilogue::Fetched fetched;
    InSegment<Epilogue>(output.pair, [&]<int kSegment>(Int<kSegment>) {
      Epilogue::template FetchEarly<kSegment>(args, FirstRow() + output.row, output.pair, fetched);
    });
    block.RunPrologue(args);
    const float2 scales = scales_of(output);
    InSegment<Epilogue>(output.pair, [&]<int kSegment>(Int<kSegment>) {
      Epilogue::template Fetch<kSegment>(args, FirstRow() + output.row, output.pair, fetched);
    });
    Sync();
    block.Multiply();
    Sync();

    InSegment<Epilogue>(output.pair, [&]<int kSegment>(Int<kSegment>) {
      Epilogue::template Finish<kSegment>(args, FirstRow() + output.row, output.pair, fetched,
                                          block.SumOf(output, scales), {}, true);
    });
    for (int item = 32 * kWarps; item < kMostTiles * kRows * 8; item += 32 * kWarps) {
      const Output next = block.OutputOf(item + static_cast<int>(threadIdx.x));
      const int row = FirstRow() + next.row;
      InSegment<Epilogue>(next.pair, [&]<int kSegment>(Int<kSegment>) {
        Epilogue::template Finish<kSegment>(args, row, next.pair, FetchAll<Epilogue, kSegment>(args, row, next.pair),
                                            block.SumOf(next, scales_of(next)), {}, true);
      });
    }
  }

 private:
  struct Output {
    int tile;  // In the block.
    int row;
    int pair;  // -1 where the thread has no output.
  };

  explicit Matvec(int rows)
      : shared_(SharedMemory<Shared, Config::kSharedBytes>()),
        rows_(rows),
        warp_(Warp()),
        first_tile_(Rank() * Config::kTiles / Config::kBlocks),
        tiles_((Rank() + 1) * Config::kTiles / Config::kBlocks - first_tile_),
        stages_(CeilDiv(tiles_ * kTileUnits, kTeams * kMembers)) {}

  static int FirstRow() { return kRouted ? Block() / Config::kBlocks : 0; }
  static int Rank() { return kRouted ? Block() % Config::kBlocks : Block(); }
  static void Sync() { SyncThreadsOf<32 * kWarps>(1); }

  // The team's first unit in the block.
  int ShareOf(int team) const { return min(team * stages_ * kMembers, tiles_ * kTileUnits); }

  Output OutputOf(int item) const {
    const int tile = item / (8 * kRows);
    const int row = item / 8 % kRows;
    return {tile, row, tile < tiles_ && row < rows_ ? (first_tile_ + tile) * 8 + item % 8 : -1};
  }

  void Prepare() {
    if (threadIdx.x < kStages) {
      shared_.landed[threadIdx.x].Init(1);
      shared_.drained[threadIdx.x].Init(kWarps);
      FenceAsyncProxy();
    }
    auto* partial = &shared_.partial[0][0][0][0];
    for (u32 index = threadIdx.x; index < sizeof shared_.partial / sizeof *partial; index += Config::kThreads)
      partial[index] = {};
    __syncthreads();
  }

  void Stream(const Unit* units) {
    RingCursor<kStages> ring;
    RingCursor<kStages> oldest;
    for (int stage = 0; stage < stages_; ++stage, ring.Advance()) {
      if (stage >= kStages) shared_.drained[ring.slot].Wait(ring.parity ^ 1);
      // More in flight would not speed memory up, and the running step's own loads would queue behind it.
      if (stage >= Config::kStagesInFlight) {
        shared_.landed[oldest.slot].Wait(oldest.parity);
        oldest.Advance();
      }
      int total = 0;
#pragma unroll
      for (int team = 0; team < kTeams; ++team) {
        const int first = ShareOf(team) + stage * kMembers;
        const int bytes = min(kMembers, ShareOf(team + 1) - first) * static_cast<int>(sizeof(Unit));
        if (bytes <= 0) continue;
        CopyAsync<Reuse::kNone>(shared_.ring[ring.slot][team], units + first, bytes, shared_.landed[ring.slot]);
        total += bytes;
      }
      shared_.landed[ring.slot].ArriveExpecting(total);
    }
  }

  // Calls `visit(row, span, which of the lane's two pairs, pair, fetched)` for the lane's share of some rows.
  template <typename Fetched, typename Visit>
  void ForEachInput(int first_row, Fetched (&fetched)[kRowsAtOnce][kSpansEach][2], Visit&& visit) const {
#pragma unroll
    for (int row = 0; row < kRowsAtOnce; ++row) {
#pragma unroll
      for (int each = 0; each < kSpansEach; ++each) {
        const int span = each * kWarps + warp_;
#pragma unroll
        for (int side = 0; side < 2; ++side) {
          const int pair = Unit::kInQuads ? 2 * Lane() + side : FragmentRow() * 8 + side * 4 + FragmentColumn();
          visit(first_row + row, span, side, span * 64 + pair, fetched[row][each][side]);
        }
      }
    }
  }

  template <typename Args>
  void RunPrologue(const Args& args) {
    constexpr int kPairs = Prologue::End(0);
#pragma unroll 1
    for (int first_row = 0; first_row < (kRowsAtOnce == kRows ? 1 : rows_); first_row += kRowsAtOnce) {
      // Rows and pairs past the end load the last one instead, which keeps the loads free of branches.
      typename Prologue::Fetched fetched[kRowsAtOnce][kSpansEach][2];
      ForEachInput(first_row, fetched, [&](int row, int, int, int pair, auto& loaded) {
        Prologue::template FetchEarly<0>(args, FirstRow() + min(row, rows_ - 1), min(pair, kPairs - 1), loaded);
      });
      WaitForEarlierSteps();
      ForEachInput(first_row, fetched, [&](int row, int, int, int pair, auto& loaded) {
        Prologue::template Fetch<0>(args, FirstRow() + min(row, rows_ - 1), min(pair, kPairs - 1), loaded);
      });

      float squares[kRowsAtOnce] = {};
      if constexpr (Prologue::kNorm == Norm::kRms) {
        ForEachInput(0, fetched, [&](int row, int, int, int pair, auto& loaded) {
          if (pair < kPairs) squares[row] += SquaresOf<Prologue, 0>(loaded, pair);
        });
#pragma unroll
        for (int row = 0; row < kRowsAtOnce; ++row)
          shared_.squares[first_row + row][warp_] = SumOfLanes<32>(squares[row]);
        Sync();
#pragma unroll
        for (int row = 0; row < kRowsAtOnce; ++row) {
          squares[row] = 0;
#pragma unroll
          for (const float part : shared_.squares[first_row + row]) squares[row] += part;
        }
      }

      const auto input_of = [&](int row, int pair, const auto& loaded) {
        const float2 both =
            Prologue::template Finish<0>(args, FirstRow() + first_row + row, pair, loaded, {}, {0, squares[row]}, true);
        return float2{2 * pair < Config::kDepth ? both.x : 0, 2 * pair + 1 < Config::kDepth ? both.y : 0};
      };
      float largest[kRowsAtOnce] = {};
      if constexpr (Config::kInputScales == InputScales::kRow) {
        ForEachInput(0, fetched, [&](int row, int, int, int pair, auto& loaded) {
          largest[row] = fmaxf(largest[row], LargestOf(input_of(row, pair, loaded)));
        });
#pragma unroll
        for (int row = 0; row < kRowsAtOnce; ++row)
          shared_.largest[first_row + row][warp_] = MaxOfLanes<32>(largest[row]);
        Sync();
#pragma unroll
        for (int row = 0; row < kRowsAtOnce; ++row) {
          largest[row] = MaxOfLanes<kWarps>(shared_.largest[first_row + row][Lane() % kWarps]);
        }
      }

      float2 values[2];
      ForEachInput(0, fetched, [&](int row, int span, int side, int pair, auto& loaded) {
        values[side] = input_of(row, pair, loaded);
        if (side == 0 || span >= kSpans) return;
        if constexpr (Config::kInputScales != InputScales::kNone) RoundToFp8(values, largest[row]);
        shared_.spans[span][first_row + row].Stage(values[0], values[1]);
      });
    }
  }

  static void RoundToFp8(float2 (&values)[2], float row_largest) {
    const float scale = Fp8ScaleOf(
        Config::kInputScales == InputScales::kRow ? row_largest : __uint_as_float(LargestBits(values[0], values[1])));
#pragma unroll
    for (float2& pair : values) {
      const float2 rounded = op::cast<fp8>(op::quantize(pair, {scale, scale}));
      pair = {rounded.x * scale, rounded.y * scale};
    }
  }

  void Multiply() {
    const int team = warp_ / kMembers;
    const int member = warp_ % kMembers;
    const u32 end = ShareOf(team + 1);
    const u32 first = ShareOf(team) + member;
    u32 tile = first / kTileUnits;
    float2 sum = {};
    const auto flush = [&] {
      if (FragmentColumn() < kRows) shared_.partial[tile + team][member][FragmentColumn()][FragmentRow()] = sum;
    };
    RingCursor<kStages> ring;
    for (int stage = 0; stage < stages_; ++stage, ring.Advance()) {
      const u32 unit = first + stage * kMembers;
      typename StagedSpan<Unit>::Inputs inputs;
      inputs.Load(shared_.spans, unit % kTileUnits);
      shared_.landed[ring.slot].Wait(ring.parity);
      const float2 product = inputs.Multiply(shared_.ring[ring.slot][team][member]);
      __syncwarp();
      if (Lane() == 0 && stage + kStages < stages_) shared_.drained[ring.slot].Arrive();
      if (unit >= end) continue;
      if (unit / kTileUnits != tile) {
        flush();
        tile = unit / kTileUnits;
        sum = {};
      }
      sum = {sum.x + product.x, sum.y + product.y};
    }
    if (first < end) flush();
  }

  float2 SumOf(const Output& output, float2 scales) const {
    float2 sum = {};
#pragma unroll
    for (int team = 0; team < kTeams; ++team) {
      float2 share = {};
#pragma unroll
      for (const auto& member : shared_.partial[output.tile + team]) {
        const float2 part = member[output.row][output.pair % 8];
        share = {share.x + part.x, share.y + part.y};
      }
      if (ShareOf(team) < (output.tile + 1) * kTileUnits && ShareOf(team + 1) > output.tile * kTileUnits) {
        sum = {sum.x + share.x, sum.y + share.y};
      }
    }
    return {sum.x * scales.x, sum.y * scales.y};
  }

  Shared& shared_;
  const int rows_;
  const int warp_;
  const int first_tile_;
  const int tiles_;
  const int stages_;
};

}  // namespace vlmc
