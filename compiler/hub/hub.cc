#include "compiler/hub/hub.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <set>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "compiler/checkpoint/files.h"
#include "compiler/checkpoint/safetensors.h"
#include "compiler/hub/cache.h"
#include "compiler/hub/repository.h"
#include "support/log.h"
#include "support/parallel.h"
#include "support/status.h"

namespace vlmc {
namespace {

namespace fs = std::filesystem;
using checkpoint::kIndexFile;
using checkpoint::kSingleFile;
using Names = std::set<std::string>;

constexpr char kConfig[] = "config.json";
constexpr std::array kSettingsFiles = {kConfig,
                                       "generation_config.json",
                                       "quantize_config.json",
                                       "tokenizer.json",
                                       "tokenizer_config.json",
                                       "special_tokens_map.json",
                                       "chat_template.jinja",
                                       "chat_template.json",
                                       "processor_config.json",
                                       "preprocessor_config.json",
                                       "video_preprocessor_config.json"};
constexpr int kConnections = 8;

bool Exists(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

absl::StatusOr<Names> ShardsInIndex(const fs::path& snapshot) {
  ASSIGN_OR_RETURN(const checkpoint::ShardIndex index, checkpoint::ReadShardIndex(snapshot));
  Names shards;
  for (const auto& [tensor, file] : index) shards.insert(file);
  return shards;
}

// The snapshot of the revision, if the cache has the files that no checkpoint can do without.
absl::StatusOr<fs::path> CachedSnapshot(const ModelCache& cache, const HubRequest& request) {
  const std::optional<std::string> commit = cache.FindCommit(request.revision);
  if (!commit) return absl::NotFoundError(absl::StrCat("lacks revision ", request.revision));
  fs::path snapshot = cache.Snapshot(*commit);
  Names needed = {kConfig};
  if (request.weights && !Exists(snapshot / kSingleFile))
    needed.merge(ShardsInIndex(snapshot).value_or(Names{kSingleFile}));
  for (const std::string& name : needed) {
    if (!Exists(snapshot / name)) return absl::NotFoundError(absl::StrCat("lacks ", name));
  }
  return snapshot;
}

// Completes the snapshot of one commit.
class Fetch {
 public:
  Fetch(const HubRequest& request, const Repository& repository, const ModelCache& cache, Listing listing)
      : request_(request),
        repository_(repository),
        cache_(cache),
        listing_(std::move(listing)),
        snapshot_(cache.Snapshot(listing_.commit)) {}

  absl::StatusOr<fs::path> Run() const {
    if (!listing_.files.contains(kConfig)) {
      return Invalid("has no ", kConfig, "; name a model that transformers can load");
    }
    Names settings;
    for (const char* name : kSettingsFiles) {
      if (listing_.files.contains(name)) settings.insert(name);
    }
    RETURN_IF_ERROR(Download("settings", Missing(settings)));
    if (request_.weights) {
      ASSIGN_OR_RETURN(const Names weights, WeightFiles());
      const std::vector<std::string> missing = Missing(weights);
      if (!missing.empty() && request_.check) RETURN_IF_ERROR(request_.check(snapshot_));
      RETURN_IF_ERROR(Download("weights", missing));
    }
    // Last, so that the earlier snapshot still serves offline if this one is cut short.
    RETURN_IF_ERROR(cache_.RecordCommit(request_.revision, listing_.commit));
    return snapshot_;
  }

 private:
  absl::StatusOr<Names> WeightFiles() const {
    if (listing_.files.contains(kSingleFile)) return Names{kSingleFile};
    if (!listing_.files.contains(kIndexFile)) {
      return Invalid("has neither ", kSingleFile, " nor ", kIndexFile, "; name a model with safetensors weights");
    }
    RETURN_IF_ERROR(Download("index", Missing({kIndexFile})));
    ASSIGN_OR_RETURN(Names shards, ShardsInIndex(snapshot_));
    for (const std::string& shard : shards) {
      if (!listing_.files.contains(shard)) {
        return Invalid(kIndexFile, " names ", shard, ", which the repository lacks; try another --revision");
      }
    }
    return shards;
  }

  std::vector<std::string> Missing(const Names& names) const {
    std::vector<std::string> missing;
    for (const std::string& name : names) {
      if (!Exists(snapshot_ / name)) missing.push_back(name);
    }
    return missing;
  }

  absl::Status Download(std::string_view what, const std::vector<std::string>& names) const {
    if (names.empty()) return absl::OkStatus();
    std::vector<RemoteFile> files(names.size());
    RETURN_IF_ERROR(ParallelFor(names.size(), kConnections, [&](size_t index, int /*worker*/) {
      return InContext(names[index], WithRetries([&]() -> absl::Status {
                         ASSIGN_OR_RETURN(files[index], repository_.Describe(listing_.commit, names[index]));
                         return absl::OkStatus();
                       }));
    }));
    int64_t total = 0;
    for (const RemoteFile& file : files) total += file.bytes;
    Log("Downloading the ", what, " of ", request_.id, " (", HumanBytes(total), ")");

    std::mutex mutex;
    int64_t done = 0;
    return ParallelFor(files.size(), kConnections, [&](size_t index, int /*worker*/) {
      int64_t counted = 0;
      const auto count = [&](int64_t bytes) {
        const std::scoped_lock lock(mutex);
        done += bytes - std::exchange(counted, bytes);
        if (request_.progress) request_.progress(absl::StrCat("download ", what), done, total);
      };
      return InContext(names[index], cache_.Add(repository_, listing_.commit, files[index], count));
    });
  }

  const HubRequest& request_;
  const Repository& repository_;
  const ModelCache& cache_;
  Listing listing_;
  fs::path snapshot_;
};

absl::StatusOr<fs::path> FetchOrReuse(const HubRequest& request) {
  if (!checkpoint::StaysInside(request.revision)) {
    return Invalid("--revision: expected a branch, tag or commit, found \"", absl::CEscape(request.revision), "\"");
  }
  ASSIGN_OR_RETURN(const HubSettings settings, HubSettings::FromEnvironment());
  const ModelCache cache(settings.cache, request.id);
  absl::StatusOr<fs::path> cached = CachedSnapshot(cache, request);
  if (settings.offline) {
    if (cached.ok()) return cached;
    return absl::NotFoundError(absl::StrCat("HF_HUB_OFFLINE is set and the cache in ", settings.cache.string(), " ",
                                            cached.status().message(), "; unset it to download the model"));
  }

  const Repository repository(settings, request.id);
  absl::StatusOr<Listing> listing;
  const auto list = [&] {
    listing = repository.List(request.revision);
    return listing.status();
  };
  absl::Status listed = cached.ok() ? list() : WithRetries(list);
  if (listed.ok()) return Fetch(request, repository, cache, *std::move(listing)).Run();
  if (!cached.ok()) return listed;
  Log("Using the cached ", request.id, ": ", listed.message());
  return cached;
}

bool IsNamePart(std::string_view part) {
  const auto is_word = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
  return !part.empty() && is_word(part.front()) && is_word(part.back()) && !absl::StrContains(part, "--") &&
         std::ranges::all_of(part, [&](char c) { return is_word(c) || c == '-' || c == '.'; });
}

}  // namespace

bool IsHubId(std::string_view text) {
  const std::vector<std::string_view> parts = absl::StrSplit(text, '/');
  return parts.size() == 2 && std::ranges::all_of(parts, IsNamePart);
}

std::optional<std::string> HubIdOfSnapshot(const fs::path& folder) {
  const std::vector<std::string> parts = absl::StrSplit(folder.parent_path().parent_path().filename().string(), "--");
  if (folder.parent_path().filename() != "snapshots" || parts.size() != 3 || parts[0] != "models") return std::nullopt;
  return absl::StrCat(parts[1], "/", parts[2]);
}

absl::StatusOr<fs::path> FetchCheckpoint(const HubRequest& request) {
  absl::StatusOr<fs::path> snapshot = FetchOrReuse(request);
  RETURN_IF_ERROR(InContext(request.id, snapshot.status()));
  return snapshot;
}

}  // namespace vlmc
