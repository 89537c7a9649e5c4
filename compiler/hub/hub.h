#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace vlmc {

struct HubRequest {
  std::string id;  // Must pass IsHubId.
  std::string revision = "main";
  bool weights = true;
  // Sees the snapshot before any weights are downloaded, so that a model can be refused early. May be empty.
  std::function<absl::Status(const std::filesystem::path&)> check;
  // Called, from any thread but never at once, as bytes arrive. May be empty.
  std::function<void(std::string_view stage, int64_t done, int64_t total)> progress;
};

// Whether the text has the form ORG/NAME.
bool IsHubId(std::string_view text);

// The id of the model, if this is a snapshot folder of the hub cache.
std::optional<std::string> HubIdOfSnapshot(const std::filesystem::path& folder);

// Brings the files that the compiler reads into the hub cache, and returns their snapshot folder.
// The cached snapshot serves when the hub does not.
absl::StatusOr<std::filesystem::path> FetchCheckpoint(const HubRequest& request);

}  // namespace vlmc
