#pragma once

#include "plan/plan_file.h"
#include "runtime/cuda/driver_api.h"

namespace vlmc {

// Reads, checks and uploads the plan's weights on several threads.
absl::Status UploadWeights(const PlanFile& plan, CUcontext context, CUdeviceptr weights);

}  // namespace vlmc
