#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "mlir/Pass/PassManager.h"

namespace vlmc {

// All that the passes know of a target.
struct PipelineOptions {
  std::string dtype = "f32";  // Of matmul and attention operands and the KV cache: f32, bf16 or f16.
  // Row bounds to specialise for, ascending. Each function also gets a bucket at its own limit.
  std::vector<int64_t> decode_buckets;   // Jobs with one token a sequence, and logit rows.
  std::vector<int64_t> prefill_buckets;  // Any other job.
  std::vector<int64_t> patch_buckets;    // Vision jobs.
  int64_t short_context = 0;             // If not 0, longer contexts decode in buckets of their own.
  // A matmul takes a prologue only where a kernel holds its whole input: up to so many rows and elements.
  int64_t prologue_rows = 0;
  int64_t prologue_elements = 0;
  bool inline_fusions = false;  // For a target that runs a fusion's ops one by one.
};

// From a frontend's ops to fusions, with one function for each bucket.
void AddTensorPasses(mlir::OpPassManager& manager, const PipelineOptions& options);
// On the plan dialect.
void AddPlanPasses(mlir::OpPassManager& manager);

}  // namespace vlmc
