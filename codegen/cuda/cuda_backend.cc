#include "codegen/cuda/cuda_backend.h"

#include "codegen/cuda/functor.h"
#include "codegen/cuda/lowering.h"
#include "plan/limits.h"
#include "support/status.h"

namespace vlmc {
namespace {

absl::Status LowerRowwise(Lowering lowering) {
  mlir::Region& body = lowering.fusion.getEpilogue();
  ASSIGN_OR_RETURN(const ColumnPairs pairs, PairColumns(body, kRowwisePairs));
  const mlir::Value result = pairs.segments.front().results.front()->get();
  const RowwiseTiling tiling = TileRowwise(vlm::RowBoundOf(result), pairs.end(), pairs.norm_pairs());
  KernelBuilder kernel = lowering.Kernel("rowwise");
  RETURN_IF_ERROR(DefineFunctor("Body", body, pairs, kernel));
  kernel.Set("kGroupPairs", tiling.group_pairs);
  kernel.Set("kTeamThreads", tiling.team_threads);
  return kernel.Launch(KernelCall("Rowwise<Config>", {kernel.RowCount(result)}), tiling.geometry, lowering.fusion);
}

absl::Status LowerRoute(vlm::RouteOp route, KernelBuilder kernel) {
  const mlir::Value logits = route.getLogits();
  const int64_t choices = vlm::ColumnsOf(route.getRows());
  if (choices > kMaxExpertsPerToken)
    return Invalid("GPU kernels take up to ", kMaxExpertsPerToken, " experts a token, and this has ", choices);
  const Geometry geometry = TileRouter(vlm::RowBoundOf(logits), vlm::ColumnsOf(logits));
  kernel.Set("kTokensEach", CeilDiv(vlm::RowBoundOf(logits), geometry.blocks * geometry.threads / 32));
  kernel.Set("kExperts", vlm::ColumnsOf(logits));
  kernel.Set("kChoices", choices);
  kernel.Flag("kRenormalizes", route.getRenormalize());
  kernel.Set("kCluster", geometry.cluster);
  std::vector<std::string> operands = {kernel.Read(logits)};
  for (const mlir::Value result : route.getResults()) operands.push_back(kernel.Write(result));
  operands.push_back(kernel.RowCount(logits));
  return kernel.Launch(KernelCall("Router<Config>::Run", operands), geometry, route);
}

absl::Status LowerSample(vlm::SampleOp sample, KernelBuilder kernel) {
  const mlir::Value logits = sample.getLogits();
  const Geometry geometry = TileSampler(vlm::RowBoundOf(logits), vlm::ColumnsOf(logits));
  StepBuilder& steps = kernel.steps();
  kernel.Set("kVocabulary", vlm::ColumnsOf(logits));
  kernel.Set("kCluster", geometry.cluster);
  const std::vector<std::string> operands = {
      kernel.Read(logits),
      kernel.Pointer(steps.BufferOf(sample.getSettings()), "const ports::SamplingRow"),
      kernel.Pointer(steps.BufferOf(sample.getAdjustments()), "const ports::Adjustment"),
      kernel.Pointer(steps.BufferOf(sample.getMasks()), "const u32"),
      kernel.Pointer(steps.BufferOf(sample), "ports::Sample"),
      kernel.RowCount(logits)};
  return kernel.Launch(KernelCall("Sampler<Config>::Run", operands), geometry, sample);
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
    if (auto sample = llvm::dyn_cast<vlm::SampleOp>(op)) return LowerSample(sample, {"sample", steps, kernels_});
    if (auto route = llvm::dyn_cast<vlm::RouteOp>(op)) return LowerRoute(route, {"route", steps, kernels_});
    if (llvm::isa<vlm::JoinRowsOp, vlm::KvScratchOp>(op)) return absl::OkStatus();  // They only name memory.
    auto fusion = llvm::dyn_cast<vlm::FusionOp>(op);
    if (!fusion) return Invalid(op->getName().getStringRef().str(), " is not in a fusion");
    const Lowering lowering{fusion, steps, kernels_};
    mlir::Operation* anchor = fusion.getAnchorOp();
    if (anchor == nullptr) return LowerRowwise(lowering);
    if (auto attention = llvm::dyn_cast<vlm::AttentionOp>(anchor)) return LowerAttention(lowering, attention);
    if (auto attention = llvm::dyn_cast<vlm::SpanAttentionOp>(anchor)) return LowerSpanAttention(lowering, attention);
    return LowerMatmul(lowering, llvm::cast<vlm::MatmulOp>(anchor));
  }

  KernelSources& kernels_;
};

}  // namespace

PipelineOptions CudaPipeline() {
  PipelineOptions options = {.decode_buckets = {1, 2, 4, 16, 32, 64, 128, 256, 512},
                             .prefill_buckets = {16, 32, 64},
                             .short_context = kShortContext,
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
