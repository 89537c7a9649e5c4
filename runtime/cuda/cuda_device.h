#pragma once

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "plan/plan_file.h"
#include "runtime/device/device.h"

namespace vlmc {

// The target of the first visible GPU, such as "sm_90", if there is one.
std::optional<std::string> LocalGpuTarget();

// Opens that GPU, refusing a driver or a GPU that cannot run the plan.
absl::StatusOr<std::unique_ptr<Device>> OpenCudaDevice(const PlanFile& plan);

}  // namespace vlmc
