#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>

#include "absl/status/status.h"
#include "codegen/step_builder.h"
#include "plan/program_generated.h"

namespace vlmc {

// Packs the weights as a stream, on all processors, and writes them with the program.
absl::Status WritePlan(fb::ProgramT program, const WeightTable& weights, uint32_t min_cuda_version,
                       const std::function<void(int64_t done, int64_t total)>& progress,
                       const std::filesystem::path& path);

}  // namespace vlmc
