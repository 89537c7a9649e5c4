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
  std::optional<int> max_sequences;       // Lowers the plan's limit.
  std::optional<int> max_batched_tokens;  // Likewise.
  int threads = 0;
  bool prefix_caching = true;  // Of KV pages and of the vision tower's results.
  int max_unfinished = 16384;  // Sequences that run or wait.
  // The estimated time that prompts and images may add to a step which also gives tokens. The device has a default.
  std::optional<double> prefill_budget_ms;
  // A step that takes longer makes the engine unhealthy. By default a minute on a GPU, and an hour on the CPU.
  std::optional<double> hang_timeout_seconds;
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
