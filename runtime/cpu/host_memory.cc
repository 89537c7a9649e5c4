#include "runtime/cpu/host_memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "support/log.h"
#include "support/status.h"

namespace vlmc::cpu {
namespace {

struct CgroupFiles {
  std::string_view mount;
  std::string_view limit;
  std::string_view anonymous;  // A key of memory.stat. Cached files give way, so they do not count as used.
};
constexpr CgroupFiles kCgroupV1 = {"sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss"};
constexpr CgroupFiles kCgroupV2 = {"sys/fs/cgroup", "memory.max", "anon"};

// The number after `key`, or the first word if there is no key. A missing file or "max" gives nothing.
std::optional<uint64_t> ReadNumber(const std::filesystem::path& path, std::string_view key = "") {
  const std::string text = ReadFile(path).value_or("");
  const std::vector<std::string_view> words = absl::StrSplit(text, absl::ByAnyChar(" \n"), absl::SkipEmpty());
  const size_t index = key.empty() ? 0 : std::ranges::find(words, key) - words.begin() + 1;
  uint64_t number = 0;
  if (index >= words.size() || !absl::SimpleAtoi(words[index], &number)) return std::nullopt;
  return number;
}

// The limit of each ancestor applies too.
void ApplyLimits(const std::filesystem::path& root, const CgroupFiles& files, std::filesystem::path group,
                 DeviceMemory& memory) {
  for (;; group = group.parent_path()) {
    const std::filesystem::path folder = root / files.mount / group.relative_path();
    if (const std::optional<uint64_t> limit = ReadNumber(folder / files.limit)) {
      const uint64_t used = ReadNumber(folder / "memory.stat", files.anonymous).value_or(0);
      memory.total_bytes = std::min(memory.total_bytes, *limit);
      memory.free_bytes = std::min(memory.free_bytes, *limit - std::min(used, *limit));
    }
    if (!group.has_relative_path()) return;
  }
}

}  // namespace

absl::StatusOr<DeviceMemory> ReadHostMemory(const std::filesystem::path& root) {
  const std::filesystem::path meminfo = root / "proc/meminfo";
  const std::optional<uint64_t> total_kib = ReadNumber(meminfo, "MemTotal:");
  const std::optional<uint64_t> available_kib = ReadNumber(meminfo, "MemAvailable:");
  if (!total_kib || !available_kib) {
    return absl::UnavailableError(absl::StrCat(meminfo.string(), " lacks MemTotal or MemAvailable; mount /proc"));
  }
  DeviceMemory memory = {.total_bytes = *total_kib << 10U, .free_bytes = *available_kib << 10U};

  const std::string groups = ReadFile(root / "proc/self/cgroup").value_or("");
  for (const std::string_view line : absl::StrSplit(groups, '\n')) {
    // A line is "id:controllers:path", and version 2 names no controllers.
    const std::vector<std::string_view> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() == 3 && (fields[1].empty() || absl::StrContains(fields[1], "memory"))) {
      ApplyLimits(root, fields[1].empty() ? kCgroupV2 : kCgroupV1, fields[2], memory);
    }
  }
  return memory;
}

void Unmap::operator()(std::byte* data) const { munmap(data, bytes); }

absl::StatusOr<Reservation> Reserve(uint64_t bytes, std::string_view purpose) {
  const size_t size = std::max<uint64_t>(bytes, 1);
  void* const data = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (data == MAP_FAILED) {
    return absl::ErrnoToStatus(errno, absl::StrCat("cannot reserve ", HumanBytes(bytes), " for ", purpose));
  }
  return Reservation(static_cast<std::byte*>(data), Unmap{size});
}

}  // namespace vlmc::cpu
