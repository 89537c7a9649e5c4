#pragma once

#include <span>
#include <vector>

#include "plan/plan_file.h"
#include "runtime/cuda/driver_api.h"

namespace vlmc {

// Where a loaded plan is on the GPU.
struct Placement {
  CUdeviceptr weights = 0;
  CUdeviceptr arena = 0;
  CUdeviceptr kv_cache = 0;
  CUdeviceptr inputs = 0;
  std::vector<CUdeviceptr> outputs;  // By port.
  std::vector<CUfunction> kernels;
};

inline constexpr int64_t kInputAlignment = 16;

// The launches of a job's entry points as one CUDA graph.
struct JobGraph {
  struct Input {
    uint64_t offset = 0;  // From `Placement::inputs`.
    uint64_t bytes = 0;   // 0 where the job does not take the port.
  };

  // By port. Laid out smallest first, so that one short copy carries a small job's inputs.
  std::vector<Input> inputs;
  Owned<CUgraphExec, &DriverApi::cuGraphExecDestroy> graph;
};

absl::StatusOr<JobGraph> BuildJobGraph(const fb::Program& program, std::span<const int> entries,
                                       const Placement& placement);

}  // namespace vlmc
