#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "compiler/hub/repository.h"

namespace vlmc {

// One model's part of the cache that we share with huggingface_hub:
//   models--ORG--NAME/refs/REVISION           holds a commit
//   models--ORG--NAME/snapshots/COMMIT/FILE   links to ../../blobs/ETAG
//   .locks/models--ORG--NAME/ETAG.lock        is held with flock by whoever downloads that blob
// Revisions and file names must pass StaysInside.
class ModelCache {
 public:
  ModelCache(const std::filesystem::path& root, std::string_view id);

  std::optional<std::string> FindCommit(const std::string& revision) const;
  absl::Status RecordCommit(const std::string& revision, const std::string& commit) const;
  std::filesystem::path Snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }

  // Puts the file in the snapshot, downloading what the cache lacks of it. `progress` gets the bytes in hand.
  absl::Status Add(const Repository& repository, const std::string& commit, const RemoteFile& file,
                   absl::FunctionRef<void(int64_t)> progress) const;

 private:
  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

}  // namespace vlmc
