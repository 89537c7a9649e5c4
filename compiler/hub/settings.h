#pragma once

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"

namespace vlmc {

// What the environment says about the hub, under the names that huggingface_hub uses.
struct HubSettings {
  std::string endpoint;  // With no trailing slash.
  std::string token;     // May be empty. It never goes in a message.
  std::filesystem::path cache;
  bool offline = false;
  int metadata_timeout_seconds = 0;
  int download_timeout_seconds = 0;  // For a transfer that stalls.

  static absl::StatusOr<HubSettings> FromEnvironment();
};

}  // namespace vlmc
