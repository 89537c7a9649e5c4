// mlir-opt with our dialects and passes.

#include "dialects/plan.h"
#include "dialects/vlm.h"
#include "mlir/Pass/PassRegistry.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "passes/passes.h"
#include "passes/pipeline.h"

namespace vlmc {
namespace {

struct PipelineFlags : mlir::PassPipelineOptions<PipelineFlags> {
  Option<std::string> dtype{*this, "dtype", llvm::cl::desc("f32, bf16 or f16"), llvm::cl::init("f32")};
  ListOption<int64_t> decode{*this, "decode", llvm::cl::desc("As for vlm-make-buckets")};
  ListOption<int64_t> prefill{*this, "prefill", llvm::cl::desc("As for vlm-make-buckets")};
  ListOption<int64_t> patches{*this, "patches", llvm::cl::desc("As for vlm-make-buckets")};
  Option<int64_t> prologue_rows{*this, "prologue-rows", llvm::cl::desc("As for vlm-fuse-prologues")};
  Option<int64_t> prologue_elements{*this, "prologue-elements", llvm::cl::desc("As for vlm-fuse-prologues")};
  Option<bool> inline_fusions{*this, "inline-fusions", llvm::cl::desc("End with vlm-inline-fusions")};
};

void AddPipeline(mlir::OpPassManager& manager, const PipelineFlags& flags) {
  AddTensorPasses(manager, {.dtype = flags.dtype,
                            .decode_buckets = {flags.decode.begin(), flags.decode.end()},
                            .prefill_buckets = {flags.prefill.begin(), flags.prefill.end()},
                            .patch_buckets = {flags.patches.begin(), flags.patches.end()},
                            .prologue_rows = flags.prologue_rows,
                            .prologue_elements = flags.prologue_elements,
                            .inline_fusions = flags.inline_fusions});
}

void RegisterPasses() {
  mlir::registerPass(CreateInferShapesPass);
  mlir::registerPass(CreatePadWidthsPass);
  mlir::registerPass([] { return CreateAssignDtypesPass("f32"); });
  mlir::registerPass(CreateMergeMatmulsPass);
  mlir::registerPass([] { return CreateMakeBucketsPass({}, {}, {}, 0); });
  mlir::registerPass(CreatePickIndexWidthPass);
  mlir::registerPass(CreateFuseDequantizePass);
  mlir::registerPass(CreateFuseAttentionPass);
  mlir::registerPass(CreateFuseEpiloguesPass);
  mlir::registerPass([] { return CreateFuseProloguesPass(0, 0); });
  mlir::registerPass(CreateFuseRowwisePass);
  mlir::registerPass(CreateInlineFusionsPass);
  mlir::registerPass(CreatePlanMemoryPass);
  const mlir::PassPipelineRegistration<PipelineFlags> pipeline("vlm-pipeline", "Run all tensor passes", AddPipeline);
}

}  // namespace
}  // namespace vlmc

int main(int argc, char** argv) {
  vlmc::RegisterPasses();
  mlir::DialectRegistry registry;
  registry.insert<mlir::func::FuncDialect, vlmc::vlm::VlmDialect, vlmc::plan::PlanDialect>();
  return mlir::asMainReturnCode(mlir::MlirOptMain(argc, argv, "Runs vlmc's passes on MLIR text\n", registry));
}
