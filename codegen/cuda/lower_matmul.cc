#include <utility>

#include "codegen/cuda/functor.h"
#include "codegen/cuda/lowering.h"
#include "codegen/cuda/weight_layout.h"
#include "codegen/cuda/wgmma.h"
#include "support/status.h"

namespace vlmc {
namespace {

constexpr int64_t kSpan = 128;
// FP8 tensor cores cut their running sums to about 14 bits, so the error grows with the depth. Up to here
// it is a small part of the 3.7% that rounding both operands to FP8 costs.
constexpr int64_t kMostUnpromotedDepth = 4096;

// Whether an earlier matmul has waited for its experts; see codegen/cuda/kernels/matmul_operands.cuh.
bool KnowsExperts(vlm::MatmulOp matmul) {
  return matmul.getExperts() && llvm::any_of(matmul.getExperts().getUsers(), [&](mlir::Operation* user) {
           return llvm::isa<vlm::MatmulOp>(user) && user->getParentOp()->isBeforeInBlock(matmul->getParentOp());
         });
}

std::string_view RoutingOf(vlm::MatmulOp matmul) {
  if (!matmul.getExperts()) return "Routing::kNone";
  return KnowsExperts(matmul) ? "Routing::kKnown" : "Routing::kPending";
}

class MatmulLowering {
 public:
  MatmulLowering(Lowering lowering, vlm::MatmulOp matmul, ColumnPairs pairs, GpuWeights weights)
      : lowering_(lowering),
        matmul_(matmul),
        round_(matmul.getInput().getDefiningOp<vlm::RoundToFp8Op>()),
        pairs_(std::move(pairs)),
        weights_(std::move(weights)),
        rows_(vlm::RowBoundOf(matmul.getInput())),
        depth_(weights_.shape.depth) {
    weights_.shape.routed = static_cast<bool>(matmul.getExperts());
    weights_.shape.promotes |= ScalesSpans() || (weights_.shape.fp8_inputs && depth_ > kMostUnpromotedDepth);
  }

  absl::Status Run() {
    if (ScalesSpans() && round_.getGroupSize() != kSpan) {
      return Invalid("GPU kernels scale FP8 inputs by rows or in groups of 128, and this has ", round_.getGroupSize());
    }
    return FitsMatvec(vlm::TokenBoundOf(matmul_.getInput()), weights_.shape) ? LaunchMatvec() : LaunchMatmul();
  }

 private:
  bool ScalesSpans() { return round_ && std::cmp_less(round_.getGroupSize(), depth_); }

  void SetInputScales(KernelBuilder& kernel) {
    kernel.Set("kInputScales", !round_         ? "InputScales::kNone"
                               : ScalesSpans() ? "InputScales::kSpan"
                                               : "InputScales::kRow");
  }

  absl::Status DefinePrologue(std::string_view name, KernelBuilder& kernel) {
    ASSIGN_OR_RETURN(const ColumnPairs inputs, PairColumns(lowering_.fusion.getPrologue(), 1));
    if (inputs.segments.front().rope_half != 0 || inputs.centres ||
        (inputs.norm_size != 0 && inputs.norm_size != depth_)) {
      return Invalid("a prologue cannot work on heads, or hold a layer norm");
    }
    return DefineFunctor(name, lowering_.fusion.getPrologue(), inputs, kernel);
  }

  // What both kernels share. Returns their `MatmulOperands`.
  absl::StatusOr<std::string> Configure(KernelBuilder& kernel, mlir::Value input_scales = {}) {
    RETURN_IF_ERROR(DefineFunctor("Epilogue", lowering_.fusion.getEpilogue(), pairs_, kernel));
    kernel.Alias("Unit", weights_.unit_type);
    kernel.Set("kTiles", weights_.shape.tiles);
    kernel.Set("kDepth", depth_);
    kernel.Set("kRouting", RoutingOf(matmul_));
    kernel.Flag("kScalesPairs", weights_.pair_scales.has_value());
    SetInputScales(kernel);
    StepBuilder& steps = lowering_.steps;
    std::string fields = ".rows = " + kernel.RowCount(matmul_.getInput());
    fields += ", .weights = " + kernel.Pointer(steps.Weight(weights_.packed), "const " + weights_.unit_type);
    if (weights_.pair_scales)
      fields += ", .pair_scales = " + kernel.Pointer(steps.Weight(*weights_.pair_scales), "const float2");
    if (matmul_.getExperts()) fields += ", .experts = " + kernel.Read(matmul_.getExperts());
    if (input_scales) fields += ", .input_scales = " + kernel.Pointer(input_scales, "const float");
    return "{" + fields + "}";
  }

  absl::Status LaunchMatvec() {
    KernelBuilder kernel = lowering_.Kernel("matvec");
    ASSIGN_OR_RETURN(const std::string operands, Configure(kernel));
    RETURN_IF_ERROR(DefinePrologue("Prologue", kernel));
    const MatvecTiling tiling = TileMatvec(rows_, weights_.shape, KnowsExperts(matmul_));
    kernel.Set("kRows", tiling.rows);
    kernel.Set("kTeams", tiling.teams);
    kernel.Set("kStages", tiling.stages);
    kernel.Set("kStagesInFlight", tiling.stages_in_flight);
    kernel.Set("kBlocks", tiling.blocks);
    return kernel.Launch(KernelCall("Matvec<Config>::Run", {operands}), tiling.geometry, lowering_.fusion);
  }

  // A patch copies its rows' scales whether or not there are that many. The stride is coarse, so buckets share kernels.
  int64_t ScaleStride() const { return RoundUp(rows_, 16384) + 260; }

  absl::Status LaunchRounding(mlir::Value values, mlir::Value scales) {
    KernelBuilder kernel = lowering_.Kernel("round_rows");
    RETURN_IF_ERROR(DefinePrologue("Body", kernel));
    const Geometry geometry = TileRoundRows(rows_, depth_);
    SetInputScales(kernel);
    kernel.Set("kScaleStride", ScaleStride());
    kernel.Set("kGroupPairs", depth_ / 2);
    kernel.Set("kTeamThreads", geometry.threads);
    const std::vector<std::string> operands = {kernel.Pointer(values, "fp8"), kernel.Pointer(scales, "float"),
                                               kernel.RowCount(matmul_.getInput())};
    return kernel.Launch(KernelCall("RoundRows<Config>", operands), geometry, lowering_.fusion);
  }

  absl::Status LaunchMatmul() {
    const WeightShape& shape = weights_.shape;
    if (const int64_t multiple = 16 / shape.InputBytes(); depth_ % multiple != 0) {
      return Invalid("GPU kernels take inputs in multiples of ", multiple, ", and this layer has ", depth_);
    }
    mlir::Value input;
    mlir::Value input_scales;
    if (round_) {
      input = lowering_.steps.Scratch(rows_ * depth_);
      input_scales = lowering_.steps.Scratch((ScalesSpans() ? shape.TileUnits() : 1) * ScaleStride() * 4);
      RETURN_IF_ERROR(LaunchRounding(input, input_scales));
    } else {
      ASSIGN_OR_RETURN(const mlir::Value stored, lowering_.StoredInput());
      input = lowering_.steps.BufferOf(stored);
    }

    KernelBuilder kernel = lowering_.Kernel("matmul");
    ASSIGN_OR_RETURN(const std::string operands, Configure(kernel, input_scales));
    const MatmulTiling tiling = TileMatmul(rows_, shape);
    const Element element = shape.fp8_inputs ? Element::kF8 : ElementOf(vlm::ElementTypeOf(matmul_.getInput()));
    DefineWgmma("Wgmma", {std::string(NameOf(element)), tiling.rows, shape.unpacks()}, kernel);
    kernel.Set("kRows", tiling.rows);
    kernel.Set("kTilesPerWarp", tiling.tiles_per_warp);
    kernel.Flag("kPromotes", shape.promotes);
    kernel.Flag("kTakesTurns", tiling.takes_turns);
    kernel.Set("kPeers", tiling.peers);
    kernel.Set("kSplits", tiling.splits);
    kernel.Set("kStages", tiling.stages);
    kernel.Set("kExperts", shape.experts);
    if (ScalesSpans()) kernel.Set("kScaleStride", ScaleStride());
    kernel.Set("kWeightReuse", rows_ > tiling.rows * CeilDiv(shape.experts, 2) ? "Reuse::kSome" : "Reuse::kNone");
    const std::string tiled = kernel.Tiled(input, rows_, depth_, element, tiling.rows / tiling.peers);
    return kernel.Launch(KernelCall("Matmul<Config>::Run", {tiled, operands}), tiling.geometry, lowering_.fusion);
  }

  Lowering lowering_;
  vlm::MatmulOp matmul_;
  vlm::RoundToFp8Op round_;  // Or null.
  ColumnPairs pairs_;
  GpuWeights weights_;
  int64_t rows_;
  int64_t depth_;
};

}  // namespace

absl::Status LowerMatmul(Lowering lowering, vlm::MatmulOp matmul) {
  ASSIGN_OR_RETURN(ColumnPairs pairs, lowering.PairEpilogue());
  ASSIGN_OR_RETURN(GpuWeights weights, LayOutWeights(matmul, pairs, lowering.steps));
  return MatmulLowering(lowering, matmul, std::move(pairs), std::move(weights)).Run();
}

}  // namespace vlmc
