#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "plan/header.h"
#include "plan/program_generated.h"
#include "support/file.h"

namespace vlmc {

// An open plan whose header and program have been checked: checksums, structure, and every index and range.
// The weights are checked as they are read.
class PlanFile {
 public:
  static absl::StatusOr<std::unique_ptr<PlanFile>> Open(const std::filesystem::path& path);

  const std::string& path() const { return path_; }
  const PlanHeader& header() const { return header_; }
  const fb::Program& program() const { return *fb::GetProgram(program_.data()); }
  const MappedFile& file() const { return *file_; }

  std::optional<int> FindPort(std::string_view name) const;
  // Room for the largest arena of the entry points that do not pause, and after it for that of those that do.
  uint64_t ArenaBytes() const { return LargestArena(false) + LargestArena(true); }
  uint64_t ArenaOffset(const fb::Entry& entry) const { return entry.pauses() ? LargestArena(false) : 0; }
  // Device memory for everything but the KV cache: weights, the arena and the ports.
  uint64_t FixedBytes() const;

  // `stored` is the segment's bytes, from the mapping or from a copy.
  absl::Status CheckSegment(const fb::Segment& segment, Bytes stored) const;
  // Checks all segments in the mapping, on all processors.
  absl::Status CheckWeights() const;

 private:
  PlanFile() = default;
  absl::Status ReadProgram();
  uint64_t LargestArena(bool pauses) const;

  std::string path_;
  std::unique_ptr<MappedFile> file_;
  PlanHeader header_;
  Bytes program_;
};

// The entry point's limit of that name, if it has one.
std::optional<int64_t> LimitOf(const fb::Entry& entry, std::string_view name);

}  // namespace vlmc
