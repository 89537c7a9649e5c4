#pragma once

#include <span>
#include <vector>

#include "plan/plan_file.h"
#include "runtime/cuda/driver_api.h"
#include "runtime/device/device.h"

namespace vlmc {

// Where a loaded plan is on the GPU.
struct Placement {
  CUdeviceptr weights = 0;
  CUdeviceptr arena = 0;
  CUdeviceptr kv_cache = 0;
  CUdeviceptr inputs = 0;
  CUdeviceptr pausing_inputs = 0;
  std::vector<CUdeviceptr> outputs;  // By port.
  std::vector<CUfunction> kernels;
};

inline constexpr int64_t kInputAlignment = 16;

// The launches of a job's entry points.
class JobGraph {
 public:
  struct Input {
    CUdeviceptr address = 0;
    uint64_t bytes = 0;  // 0 where the job does not take the port.
  };

  // The plan and the placement outlive it.
  JobGraph(const PlanFile& plan, std::span<const int> entries, const Placement& placement);

  // They are laid out smallest first, so that one short copy carries a small job's inputs.
  Input InputOf(int port) const { return inputs_[port]; }
  // A whole job runs as one CUDA graph, which is made the first time.
  absl::Status Launch(StepRange range, CUstream stream);

 private:
  CUdeviceptr BaseOf(const fb::Buffer& buffer) const;
  absl::Status LaunchStep(const fb::Step& step, CUstream stream) const;
  absl::Status LaunchSteps(StepRange range, CUstream stream) const;
  absl::Status Capture();

  const Placement* placement_;
  CUdeviceptr arena_;
  std::vector<const fb::Step*> steps_;
  std::vector<Input> inputs_;
  Owned<CUgraphExec, &DriverApi::cuGraphExecDestroy> graph_;
};

}  // namespace vlmc
