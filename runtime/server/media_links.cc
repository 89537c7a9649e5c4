#include "runtime/server/media_links.h"

#include <algorithm>
#include <utility>

#include "runtime/engine/request.h"
#include "support/log.h"
#include "support/parallel.h"
#include "support/status.h"

namespace vlmc {
namespace {

constexpr int kFetchesAtOnce = 8;

// Fills the link's file number `index`, or all its files if one URL holds them. Returns their size.
absl::StatusOr<size_t> Fetch(MediaLink& link, size_t index, const MediaPolicy& policy,
                             const std::atomic<bool>& cancel) {
  const std::string url = std::move(link.urls[index]);
  Media& media = link.media;
  if (media.kind != Media::Kind::kVideoFile || !IsFrameList(url)) {
    ASSIGN_OR_RETURN(media.files[index], FetchMedia(url, policy, &cancel));
    return media.files[index].size();
  }
  ASSIGN_OR_RETURN(media.files, DecodeFrameList(url, policy));
  media.kind = Media::Kind::kFrames;
  size_t bytes = 0;
  for (const std::string& file : media.files) bytes += file.size();
  return bytes;
}

}  // namespace

bool MayWait(std::span<const MediaLink> links) {
  const auto is_inline = [](const std::string& url) { return url.starts_with("data:"); };
  return !std::ranges::all_of(links, [&](const MediaLink& link) { return std::ranges::all_of(link.urls, is_inline); });
}

absl::StatusOr<std::vector<Media>> FetchLinks(std::vector<MediaLink> links, const MediaPolicy& policy,
                                              const std::atomic<bool>& cancel) {
  std::vector<std::pair<MediaLink*, size_t>> urls;
  for (MediaLink& link : links) {
    if (urls.size() + link.urls.size() > kMaxMediaUrls) {
      return InvalidField(link.media.name, "the request has over ", kMaxMediaUrls, " URLs; send fewer");
    }
    link.media.files.resize(link.urls.size());
    for (size_t index = 0; index < link.urls.size(); ++index) urls.emplace_back(&link, index);
  }
  std::atomic<size_t> total = 0;
  const auto fetch = [&](size_t task, int) {
    if (cancel) return absl::CancelledError("the request was cancelled");
    const auto [link, index] = urls[task];
    const absl::StatusOr<size_t> bytes = Fetch(*link, index, policy, cancel);
    RETURN_IF_ERROR(InMedia(link->media, index, bytes.status()));
    total += *bytes;
    if (total <= kMaxFetchedBytes) return absl::OkStatus();
    return InvalidField(link->media.name, "the request's files come to over ", HumanBytes(kMaxFetchedBytes),
                        "; send fewer or smaller ones");
  };
  RETURN_IF_ERROR(ParallelFor(urls.size(), kFetchesAtOnce, fetch));
  std::vector<Media> media;
  media.reserve(links.size());
  for (MediaLink& link : links) media.push_back(std::move(link.media));
  return media;
}

}  // namespace vlmc
