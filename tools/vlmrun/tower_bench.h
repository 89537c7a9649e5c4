#pragma once

#include "absl/status/status.h"
#include "runtime/engine/loaded_model.h"
#include "runtime/vision/visual.h"
#include "tools/vlmrun/bench.h"

namespace vlmc {

// Times the vision tower on random pixels, and prints the median. Nothing may be running in the model's engine.
absl::Status BenchTower(const LoadedModel& model, const BenchOptions& options, const VisualOptions& visual_options);

}  // namespace vlmc
