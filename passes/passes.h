#pragma once

#include <cstdint>
#include <memory>

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"
#include "mlir/Pass/Pass.h"

// Each pass is described at the top of its file. passes/pipeline.cc has their order.
namespace vlmc {

std::unique_ptr<mlir::Pass> CreateInferShapesPass();
std::unique_ptr<mlir::Pass> CreatePadWidthsPass();
std::unique_ptr<mlir::Pass> CreateAssignDtypesPass(llvm::StringRef dtype);
std::unique_ptr<mlir::Pass> CreateMergeMatmulsPass();
std::unique_ptr<mlir::Pass> CreateMakeBucketsPass(llvm::ArrayRef<int64_t> decode, llvm::ArrayRef<int64_t> prefill,
                                                  llvm::ArrayRef<int64_t> patches, int64_t short_context);
std::unique_ptr<mlir::Pass> CreatePickIndexWidthPass();
std::unique_ptr<mlir::Pass> CreateFuseDequantizePass();
std::unique_ptr<mlir::Pass> CreateFuseAttentionPass();
std::unique_ptr<mlir::Pass> CreateFuseEpiloguesPass();
std::unique_ptr<mlir::Pass> CreateFuseProloguesPass(int64_t rows, int64_t elements);
std::unique_ptr<mlir::Pass> CreateFuseRowwisePass();
std::unique_ptr<mlir::Pass> CreateInlineFusionsPass();
std::unique_ptr<mlir::Pass> CreatePlanMemoryPass();

}  // namespace vlmc
