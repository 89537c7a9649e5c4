#pragma once

#include <map>
#include <memory>
#include <string>

#include "codegen/step_builder.h"
#include "passes/pipeline.h"

namespace vlmc {

// CUDA C++ by kernel name. Equal fusions share a kernel.
using KernelSources = std::map<std::string, std::string>;

// The buckets and fusion limits that suit the sm_90 kernels.
PipelineOptions CudaPipeline();

// Lowers fusions to launches, and adds their kernels to `kernels`.
std::unique_ptr<Backend> MakeCudaBackend(KernelSources& kernels);

}  // namespace vlmc
