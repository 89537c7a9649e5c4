#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "plan/plan_file.h"
#include "runtime/device/device.h"
#include "runtime/engine/engine.h"
#include "runtime/engine/memory_budget.h"
#include "runtime/engine/prompter.h"

namespace vlmc {

struct LoadOptions {
  MemoryFlags memory;
  std::optional<int> max_sequences;  // Lowers the plan's limit.
  int threads = 0;
  std::optional<bool> run_ahead;  // By default, wherever a step runs beside the host.
};

// A plan that is ready to generate. Each member uses those before it.
struct LoadedModel {
  std::unique_ptr<PlanFile> plan;
  std::unique_ptr<Device> device;
  Prompter prompter;
  std::unique_ptr<Engine> engine;
};

// Decides on memory, loads, and logs what it chose.
absl::StatusOr<LoadedModel> LoadModel(const std::filesystem::path& path, const LoadOptions& options);

}  // namespace vlmc
