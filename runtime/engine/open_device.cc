#include "runtime/engine/open_device.h"

#include "runtime/cpu/cpu_device.h"
#include "runtime/cuda/cuda_device.h"

namespace vlmc {

absl::StatusOr<std::unique_ptr<Device>> OpenDevice(const PlanFile& plan, int threads) {
  return RunsOnCpu(plan) ? OpenCpuDevice(plan, threads) : OpenCudaDevice(plan);
}

}  // namespace vlmc
