#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/engine/media.h"
#include "runtime/sources/media_source.h"

namespace vlmc {

// Of one request.
inline constexpr size_t kMaxMediaUrls = kMaxListedFrames;
inline constexpr int64_t kMaxFetchedBytes = int64_t{1} << 30;

// An image or video that has yet to be fetched.
struct MediaLink {
  Media media;  // Without its files.
  std::vector<std::string> urls;
};

// Whether fetching them may have to wait for a disk or the network.
bool MayWait(std::span<const MediaLink> links);

// Fetches several URLs at a time.
absl::StatusOr<std::vector<Media>> FetchLinks(std::vector<MediaLink> links, const MediaPolicy& policy,
                                              const std::atomic<bool>& cancel);

}  // namespace vlmc
