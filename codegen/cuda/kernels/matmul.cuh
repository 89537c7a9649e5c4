#pragma once

#include "codegen/cuda/kernels/matmul_operands.cuh"
#include "codegen/cuda/kernels/patches.cuh"

namespace vlmc {

// A matmul of many rows, on `wgmma`. The weights are its first operand, so those that need it are unpacked in
// registers, and the activation rows are its width, which can be any multiple of 8.
//
// Two warpgroups multiply; one warp copies weights and another activations. Blocks loop over output patches of
// kRows rows by kTiles tiles. A cluster is either kPeers blocks that share their activations by multicast, or kSplits
// blocks that each take part of the depth for one patch and add their sums in the order of their ranks.
// With kTakesTurns each warpgroup has patches of its own, and runs its epilogue while the other multiplies.
// The order of a row's sums depends on the configuration, and not on the other rows.
template <typename Config>
class Matmul {
  using Unit = typename Config::Unit;
  using Epilogue = typename Config::Epilogue;
  using Wgmma = typename Config::Wgmma;
  static constexpr int kRows = Config::kRows;
  static constexpr int kTilesEach = Config::kTilesPerWarp;
  static constexpr int kStages = Config::kStages;
  static constexpr int kPeers = Config::kPeers;
  static constexpr int kSplits = Config::kSplits;
  static constexpr int kCluster = kPeers * kSplits;
  static constexpr int kMathWarps = 8;
  static constexpr bool kTakesTurns = Config::kTakesTurns;
  static constexpr int kPatchWarps = kTakesTurns ? 4 : 8;
  static constexpr int kTiles = kPatchWarps * kTilesEach;
  static constexpr int kTileUnits = CeilDiv(Config::kDepth, Unit::kDepth);
  static constexpr int kBoxDepth = 128 / sizeof(typename Wgmma::Element);
  static constexpr int kBoxes = Unit::kDepth / kBoxDepth;
  static constexpr bool kFp8 = kSame<typename Wgmma::Element, fp8>;
  // Whether each unit's products are scaled and then added in f32, and not summed by the tensor cores.
  static constexpr bool kPromotes = Config::kPromotes;
  static constexpr bool kScalesWeights = kFp8 && Unit::kHasScales;
  static constexpr bool kScalesInputs = Config::kInputScales == InputScales::kSpan;
  static_assert(kPromotes ? kFp8 && kTilesEach == 1 && !kTakesTurns : !kScalesWeights && !kScalesInputs);
  static_assert((kSplits == 1 || (kPeers == 1 && !kTakesTurns)) && kRows % (8 * kPeers) == 0 && kSplits <= kTileUnits);

  static constexpr int kSplitBarrier = 1;
  static constexpr int kFirstTurnBarrier = 2;

  using Layout = Patches<kRows, kTiles, Config>;
  using Sums = float[kTilesEach][kRows / 2];

  struct Shared {
    union {
      struct {
        u16 activations[kStages][kBoxes][kRows][64];
        Either<kFp8, Fp8Values, Unit> weights[kStages][kTiles];
        Optional<kScalesWeights, float2[kStages][kTiles][8]> weight_scales;
        // From a multiple of four rows on, as a copy needs.
        alignas(kScalesInputs ? 16 : 1) Optional<kScalesInputs, float[kStages][kRows + 4]> input_scales;
      };
      float4 partial[kSplits > 1 ? kTilesEach : 1][kSplits > 1 ? kRows / 8 : 1][kMathWarps * 32];
    };
    Barrier landed[kStages];
    Barrier drained[kStages];
    Layout patches;
  };

 public:
  template <typename Args>
  static void Run(const Args& args, const TensorMap& activations, const MatmulOperands<Unit>& operands) {
    AdmitNextStep<Config, false>();
    Matmul block(operands);
    if (threadIdx.x == 0) {
      for (Barrier& landed : block.shared_.landed) landed.Init(2);
      for (Barrier& drained : block.shared_.drained) drained.Init(kPatchWarps / (kPromotes ? 1 : 4) * kPeers);
      Barrier::PublishInit();
      activations.Prefetch();
    }
    AdmitNextStep<Config, true>();
    block.shared_.patches.Prepare(operands);
    SyncCluster<kPeers>();

    constexpr bool kTradesRegisters = Config::kThreads == 384;
    if (block.warp_ >= kMathWarps) {
      if constexpr (kTradesRegisters) asm volatile("setmaxnreg.dec.sync.aligned.u32 24;");
      if (block.warp_ == kMathWarps) block.CopyWeights();
      if (block.warp_ == kMathWarps + 1) block.CopyActivations(activations);
      if constexpr (kSplits > 1) SyncCluster<kSplits>();
    } else {
      if constexpr (kTradesRegisters) asm volatile("setmaxnreg.inc.sync.aligned.u32 240;");
      block.Compute(args);
    }
    // Other blocks may still be using this one's shared memory.
    if constexpr (kCluster > 1) SyncCluster<kCluster>();
  }

 private:
  explicit Matmul(const MatmulOperands<Unit>& operands)
      : shared_(SharedMemory<Shared, Config::kSharedBytes>()),
        operands_(operands),
        warp_(Warp()),
        rank_(Block() % kCluster),
        first_unit_(rank_ % kSplits * kTileUnits / kSplits),
        end_unit_((rank_ % kSplits + 1) * kTileUnits / kSplits) {}

  template <typename Visit>
  void ForEachPatch(Visit&& visit) const {
    shared_.patches.ForEach(operands_.rows, Block() / kCluster, static_cast<int>(gridDim.x) / kCluster, rank_ % kPeers,
                            visit);
  }

  template <typename Copy>
  void ForEachStage(int bytes, Copy&& copy) {
    RingCursor<kStages> ring;
    ForEachPatch([&](const Patch& patch) {
#pragma unroll 1
      for (int unit = first_unit_; unit < end_unit_; ++unit, ring.Advance()) {
        shared_.drained[ring.slot].Wait(ring.parity ^ 1);
        if (Lane() == 0) shared_.landed[ring.slot].ArriveExpecting(bytes);
        __syncwarp();
        copy(patch, unit, ring.slot);
      }
    });
  }

  void CopyWeights() {
    constexpr int kValueBytes = sizeof shared_.weights[0][0];
    ForEachStage(kTiles * sizeof(Unit), [&](const Patch& patch, int unit, int stage) {
      if (Lane() != 0) return;
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
        const i64 first = static_cast<i64>(patch.StoredTile<Config::kTiles>(tile)) * kTileUnits;
        const Unit* from = operands_.weights + first + unit;
        CopyAsync<Config::kWeightReuse>(&shared_.weights[stage][tile], from, kValueBytes, shared_.landed[stage]);
        if constexpr (kScalesWeights) {
          CopyAsync<Config::kWeightReuse>(shared_.weight_scales[stage][tile], from->scales, sizeof from->scales,
                                          shared_.landed[stage]);
        }
      }
    });
  }

  void CopyActivations(const TensorMap& activations) {
    WaitForEarlierSteps();
    const int row = rank_ % kPeers * (kRows / kPeers);
    constexpr int kScaleBytes = kScalesInputs ? (kRows + 4) * sizeof(float) : 0;
    ForEachStage(sizeof(shared_.activations[0]) + kScaleBytes, [&](const Patch& patch, int unit, int stage) {
      if (Lane() != 0) return;
#pragma unroll
      for (int box = 0; box < kBoxes; ++box) {
        activations.CopyBox<kPeers>(shared_.activations[stage][box][row], (unit * kBoxes + box) * kBoxDepth,
                                    patch.first_row + row, shared_.landed[stage]);
      }
      if constexpr (kScalesInputs) {
        const float* from = InRow<Config::kScaleStride>(operands_.input_scales, unit) + patch.first_row / 4 * 4;
        CopyAsync<Reuse::kSome>(shared_.input_scales[stage], from, kScaleBytes, shared_.landed[stage]);
      }
    });
  }

  // The warp's tiles in the patch: each `wgmma` spans one tile of each warp of the warpgroup.
  int TileOf(int each) const { return (warp_ % kPatchWarps / 4 * kTilesEach + each) * 4 + warp_ % 4; }

  void Release(int stage) {
    const int member = static_cast<int>(threadIdx.x) % 128;
    if constexpr (kPromotes) {
      // Each warp speaks for itself, since it reads scales after the tensor cores are done.
      __syncwarp();
      if (Lane() < kPeers) kPeers == 1 ? shared_.drained[stage].Arrive() : shared_.drained[stage].ArriveAt(Lane());
    } else if constexpr (kPeers == 1) {
      if (member == 0) shared_.drained[stage].Arrive();
    } else {
      if (member % 32 == 0 && member / 32 < kPeers) shared_.drained[stage].ArriveAt(member / 32);
    }
  }

  SharedOperand Activations(int stage, int step) const {
    return SharedOperand::Swizzled(shared_.activations[stage][step / 4]) + step % 4 * 32;
  }

  // Issues the products of a stage whose weights the tensor cores read themselves.
  void Issue(Sums& sums, int stage, bool accumulate) {
    BeginWgmmas();
#pragma unroll
    for (int step = 0; step < 4; ++step) {
#pragma unroll
      for (int each = 0; each < kTilesEach; ++each) {
        const SharedOperand weights = SharedOperand::Swizzled(&shared_.weights[stage][TileOf(each) / 4 * 4]);
        Wgmma::Multiply(sums[each], weights + step * 32, Activations(stage, step), accumulate || step > 0);
      }
    }
    CommitWgmmas();
  }

  // The other warpgroup keeps the tensor cores busy while this one scales.
  void MultiplyAndPromote(Sums& sums, int stage, const Patch& patch) {
    Sums products;
    Issue(products, stage, false);
    float2 weight = {1, 1};
    if constexpr (kScalesWeights) weight = shared_.weight_scales[stage][TileOf(0)][FragmentRow()];
    WaitForWgmmas<0>();
    Pin(products[0]);
#pragma unroll
    for (int index = 0; index < kRows / 2; ++index) {
      float scale = index / 2 % 2 == 0 ? weight.x : weight.y;
      if constexpr (kScalesInputs) {
        const int first = Config::kRouting == Routing::kNone ? 0 : patch.first_row % 4;
        scale *= shared_.input_scales[stage][first + index / 4 * 8 + 2 * FragmentColumn() + index % 2];
      }
      sums[0][index] = fmaf(products[0][index], scale, sums[0][index]);
    }
    Release(stage);
  }

  // Each of these two issues a stage's products, and releases stage `previous` (if any) once that is done.
  void MultiplyDense(Sums& sums, int stage, int previous) {
    Issue(sums, stage, true);
    WaitForWgmmas<1>();
    if (previous >= 0) Release(previous);
  }

  // One batch of operands is unpacked while the one before it is being multiplied.
  void MultiplyQuantized(Sums& sums, int stage, int previous) {
    constexpr int kBatchSteps = 4 / kTilesEach;
    typename Unit::Words words[kTilesEach];
#pragma unroll
    for (int each = 0; each < kTilesEach; ++each) words[each].Load(shared_.weights[stage][TileOf(each)]);
    u32 operands[2][kBatchSteps * kTilesEach][4];
#pragma unroll
    for (int batch = 0; batch < 8 / kBatchSteps; ++batch) {
#pragma unroll
      for (int index = 0; index < kBatchSteps * kTilesEach; ++index) {
        const int each = index % kTilesEach;
        shared_.weights[stage][TileOf(each)].template Dequantize<typename Wgmma::Element>(
            words[each], batch * kBatchSteps + index / kTilesEach, operands[batch % 2][index]);
      }
#pragma unroll
      for (auto& operand : operands[batch % 2]) Pin(operand);
      BeginWgmmas();
#pragma unroll
      for (int index = 0; index < kBatchSteps * kTilesEach; ++index) {
        Wgmma::Multiply(sums[index % kTilesEach], operands[batch % 2][index],
                        Activations(stage, batch * kBatchSteps + index / kTilesEach), true);
      }
      CommitWgmmas();
      WaitForWgmmas<1>();
      if (batch == 0 && previous >= 0) Release(previous);
    }
  }

  template <typename Args>
  void Compute(const Args& args) {
    RingCursor<kStages> ring;
    int patches = 0;
    ForEachPatch([&](const Patch& patch) {
      const int turn = patches++;
      if constexpr (kTakesTurns) {
        if (turn % 2 != warp_ / 4) return ring.Skip(kTileUnits);
        if (turn > 0) SyncThreadsOf<kMathWarps * 32>(kFirstTurnBarrier + turn % 2);
      }
      Sums sums = {};
#pragma unroll
      for (auto& tile : sums) Pin(tile);
      int previous = -1;
#pragma unroll 1
      for (int unit = first_unit_; unit < end_unit_; ++unit, previous = ring.slot, ring.Advance()) {
        shared_.landed[ring.slot].Wait(ring.parity);
        if constexpr (kPromotes) {
          MultiplyAndPromote(sums, ring.slot, patch);
        } else if constexpr (Wgmma::kTakesRegisters) {
          MultiplyQuantized(sums, ring.slot, previous);
        } else {
          MultiplyDense(sums, ring.slot, previous);
        }
      }
      if (kTakesTurns && !patch.is_last) SignalThreadsOf<kMathWarps * 32>(kFirstTurnBarrier + 1 - turn % 2);
      WaitForWgmmas<0>();
#pragma unroll
      for (auto& tile : sums) Pin(tile);
      if constexpr (!kPromotes) Release(previous);
      WaitForEarlierSteps();
      if constexpr (kSplits == 1) {
        Finish<kRows / 8>(args, patch, 0, 1, [&](int each, int eight) {
          const float* sum = &sums[each][4 * eight];
          return float4{sum[0], sum[1], sum[2], sum[3]};
        });
      } else {
        AddSplits(args, patch, sums);
      }
    });
    if (kSplits > 1 && patches == 0) SyncCluster<kSplits>();
  }

  // A split block has one patch at most, so its ring is free to hold the sums. It finishes every kSplits-th eight rows.
  template <typename Args>
  void AddSplits(const Args& args, const Patch& patch, const Sums& sums) {
    SyncThreadsOf<kMathWarps * 32>(kSplitBarrier);
#pragma unroll
    for (int each = 0; each < kTilesEach; ++each) {
#pragma unroll
      for (int eight = 0; eight < kRows / 8; ++eight) {
        const float* sum = &sums[each][4 * eight];
        shared_.partial[each][eight][threadIdx.x] = {sum[0], sum[1], sum[2], sum[3]};
      }
    }
    SyncCluster<kSplits>();
    Finish<CeilDiv(kRows / 8, kSplits)>(args, patch, rank_, kSplits, [&](int each, int eight) {
      float4 sum = {};
#pragma unroll
      for (int rank = 0; rank < kSplits; ++rank) {
        const float4 part = *PeerPointer(&shared_.partial[each][min(eight, kRows / 8 - 1)][threadIdx.x], rank);
        sum = {sum.x + part.x, sum.y + part.y, sum.z + part.z, sum.w + part.w};
      }
      return sum;
    });
  }

  // Runs the epilogue on kCount runs of eight rows, for tile kEach of the warp and those after it.
  template <int kCount, int kEach = 0, typename Args, typename SumsOf>
  void Finish(const Args& args, const Patch& patch, int first_eight, int stride, SumsOf&& sums_of) const {
    const int own_row = patch.first_row + first_eight * 8 + 2 * FragmentColumn();
    const int rows_left = min(patch.end_row, patch.first_row + kRows) - own_row;
    const int pair = (patch.first_tile + TileOf(kEach)) * 8 + FragmentRow();
    const float2 scales =
        PairScales<Config>(operands_, patch.StoredTile<Config::kTiles>(TileOf(kEach)) * 8 + FragmentRow());
    const auto offset_of = [&](int index) { return index / 2 * stride * 8 + index % 2; };
    InSegment<Epilogue>(pair, [&]<int kSegment>(Int<kSegment>) {
      InBatches<0, kCount, kEach * kCount>([&]<int kFirst, int kBatch>(Int<kFirst>, Int<kBatch>) {
        typename Epilogue::Fetched fetched[2 * kBatch];
        float row_scales[2 * kBatch];
#pragma unroll
        for (int index = 0; index < 2 * kBatch; ++index) {
          const int row = own_row + min(offset_of(2 * kFirst + index), rows_left - 1);
          fetched[index] = FetchAll<Epilogue, kSegment>(args, row, pair);
          row_scales[index] = Config::kInputScales == InputScales::kRow ? operands_.input_scales[row] : 1;
        }
#pragma unroll
        for (int run = 0; run < kBatch; ++run) {
          const float4 sum = sums_of(kEach, first_eight + (kFirst + run) * stride);
          const auto finish = [&](int index, float first, float second) {
            const int offset = offset_of(2 * kFirst + index);
            const float2 scaled = {first * scales.x * row_scales[index], second * scales.y * row_scales[index]};
            Epilogue::template Finish<kSegment>(args, own_row + offset, pair, fetched[index], scaled, {},
                                                offset < rows_left);
          };
          finish(2 * run, sum.x, sum.z);
          finish(2 * run + 1, sum.y, sum.w);
        }
      });
    });
    if constexpr (kEach + 1 < kTilesEach) Finish<kCount, kEach + 1>(args, patch, first_eight, stride, sums_of);
  }

  // An epilogue waits for memory once a batch, so a batch loads into all the registers that the runs before it freed.
  template <int kFirst, int kCount, int kDoneBefore, typename Visit>
  static void InBatches(Visit&& visit) {
    constexpr int kUsable = Config::kThreads != 384 ? 64 : Epilogue::kSegments > 1 ? 184 : 216;  // More would spill.
    constexpr int kForScales = Config::kInputScales == InputScales::kNone ? 0 : 24;
    constexpr int kSpare = kUsable - kForScales - kTilesEach * kRows / 2 + 4 * (kDoneBefore + kFirst);
    constexpr int kEachRow = Epilogue::kRowRegisters + (Config::kInputScales == InputScales::kRow ? 1 : 0);
    constexpr int kBatch = Min(kCount - kFirst, Max(Config::kScalesPairs ? 1 : 2, kSpare / Max(2, 2 * kEachRow)));
    visit(Int<kFirst>{}, Int<kBatch>{});
    if constexpr (kFirst + kBatch < kCount) InBatches<kFirst + kBatch, kCount, kDoneBefore>(visit);
  }

  Shared& shared_;
  const MatmulOperands<Unit> operands_;
  const int warp_;
  const int rank_;
  const int first_unit_;
  const int end_unit_;
};

}  // namespace vlmc
