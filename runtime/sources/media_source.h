#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace vlmc {

// What the URLs in a request may reach.
struct MediaPolicy {
  // --allowed-media-domains: host names or IP addresses, matched whole, in any case and on any port. If there are any,
  // only they are fetched, and they may be private. If there are none, any host with a public address is fetched.
  std::vector<std::string> allowed_domains;
  // --allowed-local-media-path: the folder under which file: URLs may point. If empty, they are refused.
  std::filesystem::path allowed_local_path;
  // Of one URL's content, after base64 or HTTP compression is undone.
  int64_t max_bytes = int64_t{512} << 20;
  // For one download, with its redirects (at most 10).
  std::chrono::milliseconds timeout = std::chrono::seconds(60);
};

// For start-up: refuses a domain that is not a bare host, and a local path that is not a folder.
absl::Status CheckMediaPolicy(const MediaPolicy& policy);

// The content of a data:, http:, https: or file: URL, whatever MIME type it claims. Proxies named in the environment
// are not used. Blocks until done or until `cancel` is set, which gives a Cancelled error. Every other error but
// Internal is the URL's fault, and fit to show to the client. Thread-safe.
absl::StatusOr<std::string> FetchMedia(std::string_view url, const MediaPolicy& policy,
                                       const std::atomic<bool>* cancel = nullptr);

// Whether `url` is a video given as images: data:video/jpeg;base64,FRAME,FRAME,...
bool IsFrameList(std::string_view url);

inline constexpr int kMaxListedFrames = 16384;

// The image files in such a URL. `policy.max_bytes` bounds their sum.
absl::StatusOr<std::vector<std::string>> DecodeFrameList(std::string_view url, const MediaPolicy& policy);

}  // namespace vlmc
