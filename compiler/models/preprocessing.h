#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "absl/status/status.h"
#include "compiler/models/tower.h"

namespace vlmc::models {

// Applies the settings of the folder's image and video processors, where it has them, and then `--max-pixels`. Sets
// `tower.job_tokens`.
absl::Status ReadPreprocessing(const std::filesystem::path& folder, std::optional<int64_t> max_pixels, Tower& tower);

}  // namespace vlmc::models
