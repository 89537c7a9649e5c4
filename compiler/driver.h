#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "compiler/imported_model.h"

namespace vlmc {

enum class Emit : uint8_t { kPlan, kMlir, kCuda, kPtx };

struct CompileOptions {
  std::string target = "cpu";
  std::string dtype = "auto";
  Emit emit = Emit::kPlan;
  // Called, from any thread but never at once, as kernels and then weights are done. May be empty.
  std::function<void(std::string_view stage, int64_t done, int64_t total)> progress;
};

// The type of activations, with `auto` resolved.
std::string DtypeOf(const CompileOptions& options);

// Refuses an unknown target, or a dtype or output that the target lacks, before any work is done.
absl::Status CheckOptions(const CompileOptions& options);

// Writes the plan, or the text that `emit` asks for, to `output`: whole or not at all. `model` stays as it is.
absl::Status Compile(const ImportedModel& model, const CompileOptions& options, const std::filesystem::path& output);

}  // namespace vlmc
