#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "plan/plan_file.h"
#include "runtime/device/device.h"

namespace vlmc {

inline bool RunsOnCpu(const PlanFile& plan) { return plan.program().target()->string_view() == "cpu"; }

// The device that the plan was compiled for. `threads` matters on the CPU alone, where 0 takes every processor.
absl::StatusOr<std::unique_ptr<Device>> OpenDevice(const PlanFile& plan, int threads);

}  // namespace vlmc
