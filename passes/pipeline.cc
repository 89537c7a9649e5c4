#include "passes/pipeline.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "passes/passes.h"

namespace vlmc {

void AddTensorPasses(mlir::OpPassManager& manager, const PipelineOptions& options) {
  mlir::OpPassManager& function = manager.nest<mlir::func::FuncOp>();
  function.addPass(CreateInferShapesPass());
  function.addPass(CreatePadWidthsPass());
  function.addPass(CreateAssignDtypesPass(options.dtype));
  function.addPass(CreateMergeMatmulsPass());

  manager.addPass(CreateMakeBucketsPass(options.decode_buckets, options.prefill_buckets, options.patch_buckets,
                                        options.short_context));

  mlir::OpPassManager& bucket = manager.nest<mlir::func::FuncOp>();
  bucket.addPass(CreateInferShapesPass());
  bucket.addPass(CreatePickIndexWidthPass());
  bucket.addPass(CreateFuseDequantizePass());
  bucket.addPass(CreateFuseAttentionPass());
  // Epilogues decide the weight layout, so they take their ops before any pass that looks at a bucket's bounds.
  bucket.addPass(CreateFuseEpiloguesPass());
  bucket.addPass(CreateFuseProloguesPass(options.prologue_rows, options.prologue_elements));
  bucket.addPass(CreateFuseRowwisePass());
  if (options.inline_fusions) bucket.addPass(CreateInlineFusionsPass());
}

void AddPlanPasses(mlir::OpPassManager& manager) { manager.addNestedPass<mlir::func::FuncOp>(CreatePlanMemoryPass()); }

}  // namespace vlmc
