#pragma once

#include <chrono>

#include "absl/status/status.h"
#include "runtime/engine/loaded_model.h"

namespace vlmc {

struct BenchOptions {
  int input_len = 1024;
  int output_len = 128;
  int batch_size = 1;
  float temperature = 0;
  bool json = false;
};

// Times the engine on random prompts and prints medians of wall time. `started` is when loading began.
absl::Status Bench(const LoadedModel& model, const BenchOptions& options,
                   std::chrono::steady_clock::time_point started);

}  // namespace vlmc
