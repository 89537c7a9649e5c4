#include "codegen/cuda/cuda_backend.h"

#include <numbers>

#include "absl/strings/str_join.h"
#include "codegen/cuda/functor.h"
#include "codegen/cuda/weight_layout.h"
#include "codegen/cuda/wgmma.h"
#include "plan/ports.h"
#include "support/status.h"

namespace vlmc {
namespace {

constexpr int64_t kTilePairs = 8;

// The anchor's activation, which must be in memory for kernels that take no prologue.
absl::StatusOr<mlir::Value> StoredInput(vlm::FusionOp fusion) {
  mlir::Operation* yield = fusion.getPrologue().front().getTerminator();
  if (yield->getPrevNode() != nullptr) return Invalid("only a matmul of a few rows can have a prologue");
  return yield->getOperand(0);
}

absl::StatusOr<ColumnPairs> PairEpilogue(vlm::FusionOp fusion) {
  ASSIGN_OR_RETURN(ColumnPairs pairs, PairColumns(fusion.getEpilogue(), kTilePairs));
  if (pairs.norm_pairs != 0) return Invalid("an epilogue cannot hold a norm");
  return pairs;
}

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(KernelSources& kernels) : kernels_(kernels) {}

  absl::Status Lower(mlir::Operation* op, StepBuilder& steps) override {
    const absl::Status status = Dispatch(op, steps);
    if (status.ok()) return status;
    return InContext(absl::StrCat("cannot compile ", vlm::NameOf(op->getLoc()), " for sm_90"), status);
  }

 private:
  absl::Status Dispatch(mlir::Operation* op, StepBuilder& steps) {
    if (auto sample = llvm::dyn_cast<vlm::SampleOp>(op)) return LowerSample(sample, steps);
    auto fusion = llvm::dyn_cast<vlm::FusionOp>(op);
    if (!fusion) return Invalid(op->getName().getStringRef().str(), " is not in a fusion");
    mlir::Operation* anchor = fusion.getAnchorOp();
    if (anchor == nullptr) return LowerRowwise(fusion, steps);
    if (auto attention = llvm::dyn_cast<vlm::AttentionOp>(anchor)) return LowerAttention(fusion, attention, steps);
    return LowerMatmul(fusion, llvm::cast<vlm::MatmulOp>(anchor), steps);
  }

  absl::Status Launch(KernelBuilder& kernel, std::string_view call, const Geometry& geometry, mlir::Operation* origin) {
    if (geometry.shared_bytes > kMaxSharedBytes) {
      return Invalid("its kernel needs ", geometry.shared_bytes, " bytes of shared memory, and there are ",
                     kMaxSharedBytes);
    }
    kernel.Launch(call, geometry, origin, kernels_);
    return absl::OkStatus();
  }

  absl::Status LowerRowwise(vlm::FusionOp fusion, StepBuilder& steps) {
    ASSIGN_OR_RETURN(const ColumnPairs pairs, PairColumns(fusion.getEpilogue(), kRowwisePairs));
    const mlir::Value result = pairs.segments.front().results.front()->get();
    const RowwiseTiling tiling = TileRowwise(vlm::RowBoundOf(result), pairs.end(), pairs.norm_pairs);
    KernelBuilder kernel("rowwise", steps);
    RETURN_IF_ERROR(DefineFunctor("Body", fusion.getEpilogue(), pairs, kernel));
    kernel.Set("kGroupPairs", tiling.group_pairs);
    kernel.Set("kTeamThreads", tiling.team_threads);
    return Launch(kernel, "Rowwise<Config>(args, " + kernel.RowCount(result) + ")", tiling.geometry, fusion);
  }

  absl::Status LowerMatmul(vlm::FusionOp fusion, vlm::MatmulOp matmul, StepBuilder& steps) {
    ASSIGN_OR_RETURN(const ColumnPairs pairs, PairEpilogue(fusion));
    ASSIGN_OR_RETURN(const GpuWeights weights, LayOutWeights(matmul.getWeights(), pairs, steps));
    const int64_t rows = vlm::RowBoundOf(matmul.getInput());
    const bool is_matvec = FitsMatvec(rows, weights.shape);
    KernelBuilder kernel(is_matvec ? "matvec" : "matmul", steps);
    RETURN_IF_ERROR(DefineFunctor("Epilogue", fusion.getEpilogue(), pairs, kernel));
    kernel.Alias("Unit", weights.unit_type);
    kernel.Set("kTiles", weights.shape.tiles);
    kernel.Set("kDepth", weights.shape.depth);
    std::string operands = kernel.Pointer(steps.Weight(weights.packed), "const " + weights.unit_type);
    absl::StrAppend(&operands, ", ", kernel.RowCount(matmul.getInput()));

    if (is_matvec) {
      ASSIGN_OR_RETURN(const ColumnPairs inputs, PairColumns(fusion.getPrologue(), 1));
      if (inputs.segments.front().rope_half != 0 || (inputs.norm_pairs != 0 && inputs.norm_pairs != inputs.end())) {
        return Invalid("a prologue cannot work on heads");
      }
      RETURN_IF_ERROR(DefineFunctor("Prologue", fusion.getPrologue(), inputs, kernel));
      const MatvecTiling tiling = TileMatvec(rows, weights.shape);
      kernel.Set("kRows", tiling.rows);
      kernel.Set("kTeams", tiling.teams);

      kernel.Set("kStages", tiling.stages);
      kernel.Set("kStagesInFlight", tiling.stages_in_flight);
      kernel.Set("kBlocks", tiling.geometry.blocks);
      return Launch(kernel, "Matvec<Config>::Run(args, " + operands + ")", tiling.geometry, fusion);
    }

    ASSIGN_OR_RETURN(const mlir::Value input, StoredInput(fusion));
    if (weights.shape.depth % 8 != 0) {
      return Invalid("GPU kernels take inputs in multiples of 8, and this layer has ", weights.shape.depth);
    }
    const MatmulTiling tiling = TileMatmul(rows, weights.shape);
    kernel.Define(DefineWgmma("Wgmma", {DeviceType(vlm::ElementTypeOf(input)), tiling.rows, weights.shape.bits != 16}));
    kernel.Alias("Wgmma", "::Wgmma");
    kernel.Set("kRows", tiling.rows);
    kernel.Set("kTilesPerWarp", tiling.tiles_per_warp);
    kernel.Set("kPeers", tiling.peers);
    kernel.Set("kSplits", tiling.splits);
    kernel.Set("kStages", tiling.stages);
    kernel.Set("kWeightReuse", rows > tiling.rows ? "Reuse::kSome" : "Reuse::kNone");
    const std::string tiled = kernel.Tiled(input, tiling.rows / tiling.peers, 64);
    return Launch(kernel, absl::StrCat("Matmul<Config>::Run(args, ", tiled, ", ", operands, ")"), tiling.geometry,
                  fusion);
  }

  absl::Status LowerAttention(vlm::FusionOp fusion, vlm::AttentionOp attention, StepBuilder& steps) {
    ASSIGN_OR_RETURN(const mlir::Value queries, StoredInput(fusion));
    ASSIGN_OR_RETURN(const ColumnPairs pairs, PairEpilogue(fusion));
    if (pairs.Key() != PlainPairs(vlm::ColumnsOf(queries)).Key()) return Invalid("its epilogue must be elementwise");
    const vlm::KvCacheType cache = attention.getCache().getType();
    if (cache.getHeadSize() % 16 != 0 || cache.getHeadSize() > 256 || cache.getPageTokens() != 64) {
      return Invalid("GPU kernels take pages of 64 tokens and head sizes in multiples of 16 up to 256, and this has ",
                     cache.getPageTokens(), " and ", cache.getHeadSize());
    }
    const AttentionShape shape = {.tokens = vlm::RowBoundOf(queries),
                                  .sequences = vlm::RowBoundOf(attention.getSequences()),
                                  .query_heads = vlm::ColumnsOf(queries) / cache.getHeadSize(),
                                  .kv_heads = cache.getHeads(),
                                  .head_size = cache.getHeadSize()};
    const std::string element = DeviceType(cache.getElementType());
    const auto launch = [&](KernelBuilder& kernel, std::string_view name, const Geometry& geometry) {
      RETURN_IF_ERROR(DefineFunctor("Epilogue", fusion.getEpilogue(), pairs, kernel));
      kernel.Alias("Cache", DeviceType(cache));
      kernel.Set("kQueryHeads", shape.query_heads);
      kernel.Set("kWindow", static_cast<int64_t>(attention.getWindow()));
      kernel.Set("kScale", FloatLiteral(attention.getScale().convertToFloat() * std::numbers::log2e_v<float>));
      const std::vector<std::string> operands = {
          kernel.Read(queries),
          kernel.Pointer(steps.KvLayer(cache, static_cast<int64_t>(attention.getLayer())), "const " + element),
          kernel.Pointer(steps.BufferOf(attention.getSequences()), "const ports::SequenceRow"),
          kernel.Read(attention.getPages()), kernel.RowCount(attention.getSequences())};
      return Launch(kernel, absl::StrCat(name, "<Config>::Run(args, ", absl::StrJoin(operands, ", "), ")"), geometry,
                    fusion);
    };

    // Each kernel skips the other's sequences.
    const bool mixed = steps.Limit(ports::kQueryTokens, shape.tokens) > 1;
    const AttentionTiling decode = TileDecodeAttention(shape, mixed);
    KernelBuilder decoder("attention_decode", steps);
    decoder.Set("kSplits", decode.geometry.cluster);
    decoder.Set("kSlots", decode.slots);
    RETURN_IF_ERROR(launch(decoder, "DecodeAttention", decode.geometry));
    if (!mixed) return absl::OkStatus();

    const AttentionTiling prefill = TilePrefillAttention(shape);
    KernelBuilder prefiller("attention_prefill", steps);
    prefiller.Define(DefineWgmma("ScoreWgmma", {element, cache.getPageTokens(), false}));
    prefiller.Define(DefineWgmma("OutputWgmma", {element, shape.head_size, true, true}));
    prefiller.Alias("ScoreWgmma", "::ScoreWgmma");
    prefiller.Alias("OutputWgmma", "::OutputWgmma");
    prefiller.Set("kStages", prefill.slots);
    return launch(prefiller, "PrefillAttention", prefill.geometry);
  }

  absl::Status LowerSample(vlm::SampleOp sample, StepBuilder& steps) {
    const mlir::Value logits = sample.getLogits();
    const Geometry geometry = TileSampler(vlm::RowBoundOf(logits), vlm::ColumnsOf(logits));
    KernelBuilder kernel("sample", steps);
    kernel.Set("kVocabulary", vlm::ColumnsOf(logits));
    kernel.Set("kCluster", geometry.cluster);
    const std::vector<std::string> operands = {
        kernel.Read(logits), kernel.Pointer(steps.BufferOf(sample.getSettings()), "const ports::SamplingRow"),
        kernel.Pointer(steps.BufferOf(sample.getAdjustments()), "const ports::Adjustment"),
        kernel.Pointer(steps.BufferOf(sample), "ports::Sample"), kernel.RowCount(logits)};
    return Launch(kernel, "Sampler<Config>::Run(" + absl::StrJoin(operands, ", ") + ")", geometry, sample);
  }

  KernelSources& kernels_;
};

}  // namespace

PipelineOptions CudaPipeline() {
  PipelineOptions options = {.decode_buckets = {1, 2, 4, 16, 32, 64, 128, 256, 512},
                             .prefill_buckets = {16, 32, 64},
                             .prologue_rows = kMatvecRows,
                             .prologue_elements = kMatvecElements};
  // The best tile changes quickly with the row count, and buckets that pick the same one share its kernel.
  for (int64_t rows = 128; rows <= 2048; rows += 128) options.prefill_buckets.push_back(rows);
  options.prefill_buckets.insert(options.prefill_buckets.end(), {3072, 4096, 8192});
  return options;
}

std::unique_ptr<Backend> MakeCudaBackend(KernelSources& kernels) { return std::make_unique<CudaBackend>(kernels); }

}  // namespace vlmc
