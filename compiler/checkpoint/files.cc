#include "compiler/checkpoint/files.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "support/file.h"
#include "support/log.h"
#include "support/status.h"

namespace vlmc::checkpoint {
namespace {

// The largest tokenizer.json files hold about 35 MiB.
constexpr size_t kMaxTextBytes = size_t{256} << 20;

}  // namespace

bool IsPresent(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(std::filesystem::symlink_status(path, ignored));
}

bool StaysInside(std::string_view path) {
  for (const std::string_view part : absl::StrSplit(path, '/')) {
    if (part.empty() || part == "." || part == "..") return false;
  }
  return std::ranges::none_of(path, absl::ascii_iscntrl);
}

absl::Status RefuseLfsPointer(const std::filesystem::path& path, std::string_view contents) {
  if (!contents.starts_with("version https://git-lfs")) return absl::OkStatus();
  return Invalid(path.string(), ": is a Git LFS pointer, not the file itself; run `git lfs pull` in that folder");
}

absl::StatusOr<std::string> ReadText(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const auto file, MappedFile::Open(path));
  const std::string_view text = AsText(file->bytes());
  if (text.size() > kMaxTextBytes) {
    return Invalid(path.string(), ": holds ", HumanBytes(text.size()), ", and the limit is ",
                   HumanBytes(kMaxTextBytes));
  }
  RETURN_IF_ERROR(RefuseLfsPointer(path, text));
  return std::string(absl::StripPrefix(text, "\xEF\xBB\xBF"));
}

}  // namespace vlmc::checkpoint
