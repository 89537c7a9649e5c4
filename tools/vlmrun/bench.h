#pragma once

#include <chrono>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "runtime/engine/loaded_model.h"

namespace vlmc {

struct BenchOptions {
  int input_len = 1024;
  int output_len = 128;
  int batch_size = 1;
  float temperature = 0;
  ImageSize image_size;  // If not empty, the vision tower is timed instead.
  std::optional<int> frames;
  bool json = false;
};

double Median(std::vector<double> values);

// Times the engine on random prompts and prints medians of wall time. `started` is when loading began.
absl::Status Bench(const LoadedModel& model, const BenchOptions& options,
                   std::chrono::steady_clock::time_point started);

}  // namespace vlmc
