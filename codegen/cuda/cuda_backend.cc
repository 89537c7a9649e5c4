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
  if (pairs.norm_size != 0) return Invalid("an epilogue cannot hold a norm");
  return pairs;
}

template <typename Attention>
AttentionShape ShapeOf(Attention attention, int64_t sequences) {
  const vlm::KvCacheType cache = attention.getCache().getType();
  return {.tokens = vlm::RowBoundOf(attention.getQueries()),
          .sequences = sequences,
          .query_heads = vlm::ColumnsOf(attention.getQueries()) / cache.getHeadSize(),
          .kv_heads = cache.getHeads(),
          .head_size = cache.getHeadSize()};
}

// What all attention kernels share. Returns their first operands: the queries and the cache.
template <typename Attention>
absl::StatusOr<std::vector<std::string>> ConfigureAttention(vlm::FusionOp fusion, Attention attention, int64_t layer,
                                                            int64_t head_multiple, KernelBuilder& kernel) {
  ASSIGN_OR_RETURN(const mlir::Value queries, StoredInput(fusion));
  ASSIGN_OR_RETURN(const ColumnPairs pairs, PairEpilogue(fusion));
  if (pairs.Key() != PlainPairs(vlm::ColumnsOf(queries)).Key()) return Invalid("its epilogue must be elementwise");
  const vlm::KvCacheType cache = attention.getCache().getType();
  if (cache.getHeadSize() % head_multiple != 0 || cache.getHeadSize() < 16 || cache.getHeadSize() > 256) {
    return Invalid("GPU kernels take head sizes from 16 to 256 in multiples of ", head_multiple, ", and this has ",
                   cache.getHeadSize());
  }
  if (cache.getPageTokens() != 64) return Invalid("GPU kernels take pages of 64 tokens");
  RETURN_IF_ERROR(DefineFunctor("Epilogue", fusion.getEpilogue(), pairs, kernel));
  kernel.Alias("Cache", DeviceType(cache));
  kernel.Set("kQueryHeads", vlm::ColumnsOf(queries) / cache.getHeadSize());
  kernel.Set("kScale", FloatLiteral(attention.getScale().convertToFloat() * std::numbers::log2e_v<float>));
  return std::vector{kernel.Read(queries), kernel.Pointer(kernel.steps().KvLayer(attention.getCache(), layer),
                                                          "const " + DeviceType(cache.getElementType()))};
}

void ConfigureFlash(vlm::KvCacheType cache, const AttentionTiling& tiling, KernelBuilder& kernel) {
  const std::string element = DeviceType(cache.getElementType());
  DefineWgmma("ScoreWgmma", {.element = element, .width = cache.getPageTokens()}, kernel);
  DefineWgmma("OutputWgmma",
              {.element = element, .width = cache.getHeadSize(), .a_in_registers = true, .b_transposed = true}, kernel);
  kernel.Set("kStages", tiling.slots);
}

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(KernelSources& kernels) : kernels_(kernels) {}

  absl::Status Lower(mlir::Operation* op, StepBuilder& steps) override {
    absl::Status status = Dispatch(op, steps);
    if (status.ok()) return status;
    return InContext(absl::StrCat("cannot compile ", vlm::NameOf(op->getLoc()), " for sm_90"), status);
  }

 private:
  absl::Status Dispatch(mlir::Operation* op, StepBuilder& steps) {
    if (auto sample = llvm::dyn_cast<vlm::SampleOp>(op)) return LowerSample(sample, steps);
    if (llvm::isa<vlm::JoinRowsOp, vlm::KvScratchOp>(op)) return absl::OkStatus();  // They only name memory.
    auto fusion = llvm::dyn_cast<vlm::FusionOp>(op);
    if (!fusion) return Invalid(op->getName().getStringRef().str(), " is not in a fusion");
    mlir::Operation* anchor = fusion.getAnchorOp();
    if (anchor == nullptr) return LowerRowwise(fusion, steps);
    if (auto attention = llvm::dyn_cast<vlm::AttentionOp>(anchor)) return LowerAttention(fusion, attention, steps);
    if (auto attention = llvm::dyn_cast<vlm::SpanAttentionOp>(anchor))
      return LowerSpanAttention(fusion, attention, steps);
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
    const RowwiseTiling tiling = TileRowwise(vlm::RowBoundOf(result), pairs.end(), pairs.norm_pairs());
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
      if (inputs.segments.front().rope_half != 0 || inputs.centres ||
          (inputs.norm_size != 0 && inputs.norm_size != weights.shape.depth)) {
        return Invalid("a prologue cannot work on heads, or hold a layer norm");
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
    DefineWgmma("Wgmma", {DeviceType(vlm::ElementTypeOf(input)), tiling.rows, weights.shape.bits != 16}, kernel);
    kernel.Set("kRows", tiling.rows);
    kernel.Set("kTilesPerWarp", tiling.tiles_per_warp);
    kernel.Set("kTakesTurns", tiling.takes_turns ? "true" : "false");
    kernel.Set("kPeers", tiling.peers);
    kernel.Set("kSplits", tiling.splits);
    kernel.Set("kStages", tiling.stages);
    kernel.Set("kWeightReuse", rows > tiling.rows ? "Reuse::kSome" : "Reuse::kNone");
    const std::string tiled = kernel.Tiled(input, tiling.rows / tiling.peers, 64);
    return Launch(kernel, absl::StrCat("Matmul<Config>::Run(args, ", tiled, ", ", operands, ")"), tiling.geometry,
                  fusion);
  }

  absl::Status LowerAttention(vlm::FusionOp fusion, vlm::AttentionOp attention, StepBuilder& steps) {
    const AttentionShape shape = ShapeOf(attention, vlm::RowBoundOf(attention.getSequences()));
    const auto launch = [&](KernelBuilder& kernel, std::string_view name, const Geometry& geometry) -> absl::Status {
      ASSIGN_OR_RETURN(std::vector<std::string> operands,
                       ConfigureAttention(fusion, attention, static_cast<int64_t>(attention.getLayer()), 16, kernel));
      kernel.Set("kWindow", static_cast<int64_t>(attention.getWindow()));
      operands.insert(operands.end(),
                      {kernel.Pointer(steps.BufferOf(attention.getSequences()), "const ports::SequenceRow"),
                       kernel.Read(attention.getPages()), kernel.RowCount(attention.getSequences())});
      return Launch(kernel, absl::StrCat(name, "(args, ", absl::StrJoin(operands, ", "), ")"), geometry, fusion);
    };

    // Each kernel skips the other's sequences.
    const bool mixed = steps.Limit(ports::kQueryTokens, shape.tokens) > 1;
    const AttentionTiling decode = TileDecodeAttention(shape, mixed);
    KernelBuilder decoder("attention_decode", steps);
    decoder.Set("kSplits", decode.geometry.cluster);
    decoder.Set("kSlots", decode.slots);
    RETURN_IF_ERROR(launch(decoder, "DecodeAttention<Config>::Run", decode.geometry));
    if (!mixed) return absl::OkStatus();

    const AttentionTiling prefill = TileFlashAttention(shape, 0);
    KernelBuilder prefiller("attention_prefill", steps);
    ConfigureFlash(attention.getCache().getType(), prefill, prefiller);
    return launch(prefiller, "PrefillAttention<Config>", prefill.geometry);
  }

  absl::Status LowerSpanAttention(vlm::FusionOp fusion, vlm::SpanAttentionOp attention, StepBuilder& steps) {
    const AttentionShape shape = ShapeOf(attention, 1);
    const auto longest = static_cast<int64_t>(attention.getLongest());
    const AttentionTiling tiling = TileFlashAttention(shape, longest);
    const int64_t parts = SpanAttentionParts(shape, longest);
    for (int64_t part = 0; part < parts; ++part) {
      KernelBuilder kernel("attention_span", steps);
      ASSIGN_OR_RETURN(std::vector<std::string> operands, ConfigureAttention(fusion, attention, 0, 8, kernel));
      ConfigureFlash(attention.getCache().getType(), tiling, kernel);
      kernel.Set("kShortSpans", IsShortSpan(longest) ? "true" : "false");
      kernel.Set("kPart", part);
      kernel.Set("kParts", parts);
      operands.insert(operands.end(), {kernel.Pointer(steps.BufferOf(attention.getSpans()), "const int2"),
                                       kernel.RowCount(attention.getSpans())});
      const std::string call = "SpanAttention<Config>(args, " + absl::StrJoin(operands, ", ") + ")";
      RETURN_IF_ERROR(Launch(kernel, call, tiling.geometry, fusion));
    }
    return absl::OkStatus();
  }

  absl::Status LowerSample(vlm::SampleOp sample, StepBuilder& steps) {
    const mlir::Value logits = sample.getLogits();
    const Geometry geometry = TileSampler(vlm::RowBoundOf(logits), vlm::ColumnsOf(logits));
    KernelBuilder kernel("sample", steps);
    kernel.Set("kVocabulary", vlm::ColumnsOf(logits));
    kernel.Set("kCluster", geometry.cluster);
    const std::vector<std::string> operands = {
        kernel.Read(logits),
        kernel.Pointer(steps.BufferOf(sample.getSettings()), "const ports::SamplingRow"),
        kernel.Pointer(steps.BufferOf(sample.getAdjustments()), "const ports::Adjustment"),
        kernel.Pointer(steps.BufferOf(sample.getMasks()), "const u32"),
        kernel.Pointer(steps.BufferOf(sample), "ports::Sample"),
        kernel.RowCount(logits)};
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
  for (int64_t rows = 256; rows <= 6144; rows += 256) options.patch_buckets.push_back(rows);
  options.patch_buckets.insert(options.patch_buckets.end(), {7168, 8192, 10240, 12288, 16384});
  return options;
}

std::unique_ptr<Backend> MakeCudaBackend(KernelSources& kernels) { return std::make_unique<CudaBackend>(kernels); }

}  // namespace vlmc
