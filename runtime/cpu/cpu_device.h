#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "plan/plan_file.h"
#include "runtime/device/device.h"

namespace vlmc {

// Runs a plan of the cpu target on `threads` threads, or with 0 on one for each processor.
absl::StatusOr<std::unique_ptr<Device>> OpenCpuDevice(const PlanFile& plan, int threads);

}  // namespace vlmc
