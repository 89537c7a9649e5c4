#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace vlmc::checkpoint {

// True for a broken link too, so that a damaged cache is reported instead of being read as a smaller checkpoint.
bool IsPresent(const std::filesystem::path& path);

// Whether a relative path names something inside the folder that it is joined to.
bool StaysInside(std::string_view path);

// An error if `contents` is what a clone without Git LFS leaves in place of a large file.
absl::Status RefuseLfsPointer(const std::filesystem::path& path, std::string_view contents);

// The contents of a text file, less any byte-order mark.
absl::StatusOr<std::string> ReadText(const std::filesystem::path& path);

}  // namespace vlmc::checkpoint
