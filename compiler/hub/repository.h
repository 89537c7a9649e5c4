#pragma once

#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "compiler/hub/http.h"
#include "compiler/hub/settings.h"

namespace vlmc {

struct Listing {
  std::string commit;
  std::set<std::string> files;
};

struct RemoteFile {
  std::string name;
  std::string url;
  std::string etag;  // Safe as a file name. For a file in Git LFS it is the SHA-256 of the content.
  int64_t bytes = 0;
};

// A model on the hub. Each call makes one try, and a failure that may pass is an Unavailable error. Thread-safe.
class Repository {
 public:
  Repository(HubSettings settings, std::string id) : settings_(std::move(settings)), id_(std::move(id)) {}

  absl::StatusOr<Listing> List(const std::string& revision) const;
  absl::StatusOr<RemoteFile> Describe(const std::string& commit, const std::string& name) const;
  absl::Status Read(const RemoteFile& file, int64_t first_byte, decltype(HttpRequest::sink) sink) const;

 private:
  absl::StatusOr<HttpResponse> Send(const HttpRequest& request) const;
  absl::Status Refusal(const HttpResponse& response) const;

  HubSettings settings_;
  std::string id_;
};

// Repeats `attempt`, pausing longer each time, while it fails as Unavailable; four tries at most.
absl::Status WithRetries(absl::FunctionRef<absl::Status()> attempt);

bool IsHex(std::string_view text, size_t digits);
inline bool IsCommit(std::string_view text) { return IsHex(text, 40); }

}  // namespace vlmc
