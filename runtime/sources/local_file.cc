#include "runtime/sources/local_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>
#include <span>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "runtime/sources/size_limit.h"
#include "support/file.h"
#include "support/status.h"

namespace vlmc {
namespace {

namespace fs = std::filesystem;

// By name alone.
bool IsUnder(const fs::path& path, const fs::path& folder) {
  const fs::path rest = path.lexically_relative(folder.lexically_normal());
  return !rest.empty() && *rest.begin() != "..";
}

}  // namespace

absl::StatusOr<std::string> ReadLocalFile(const Url& url, const MediaPolicy& policy) {
  if (policy.allowed_local_path.empty()) {
    return Invalid("file: URLs are refused unless the server is started with --allowed-local-media-path");
  }
  const fs::path path = fs::path(url.Part(CURLUPART_PATH, CURLU_URLDECODE)).lexically_normal();
  if (path.empty()) return Invalid("the URL is malformed: its path has a control character");
  // A call that fails gives an empty path, under which nothing lies.
  std::error_code ignored;
  const fs::path folder = fs::canonical(policy.allowed_local_path, ignored);
  // Names outside the folder are never looked up, so the answer tells nothing about them.
  if (!IsUnder(path, folder) && !IsUnder(path, fs::absolute(policy.allowed_local_path, ignored))) {
    return Invalid(path.string(), " is outside the server's --allowed-local-media-path");
  }

  // One message for every cause, since a link may lead outside.
  absl::Status unreadable =
      Invalid(path.string(), " is not a readable regular file under the server's --allowed-local-media-path");
  // O_PATH pins the file without opening it, so that no link can be swapped between the check and the read.
  const int descriptor = open(path.c_str(), O_PATH | O_CLOEXEC);
  if (descriptor < 0) return unreadable;
  const absl::Cleanup unpin = [descriptor] { close(descriptor); };
  const fs::path pinned = absl::StrCat("/proc/self/fd/", descriptor);
  if (!IsUnder(fs::read_symlink(pinned, ignored), folder) || !fs::is_regular_file(pinned, ignored)) return unreadable;
  const auto file = MappedFile::Open(pinned);
  if (!file.ok()) return unreadable;

  const size_t size = (*file)->bytes().size();
  if (std::cmp_greater(size, policy.max_bytes)) return TooLarge(policy);
  std::string content(size, '\0');
  if (!(*file)->ReadAt(0, std::as_writable_bytes(std::span(content))).ok()) return unreadable;
  return content;
}

}  // namespace vlmc
