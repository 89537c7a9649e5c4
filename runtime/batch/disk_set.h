#pragma once

#include <array>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <string_view>

#include "absl/status/statusor.h"

namespace vlmc {

// A set of strings that takes no memory: it is a table of their hashes in a temporary file.
class DiskSet {
 public:
  // For up to `capacity` strings.
  static absl::StatusOr<DiskSet> Create(int64_t capacity);

  absl::StatusOr<bool> Contains(std::string_view text) const;
  // False if it was there already.
  absl::StatusOr<bool> Insert(std::string_view text);

 private:
  using Cell = std::array<uint64_t, 2>;  // Zero if empty.
  using File = std::unique_ptr<FILE, int (*)(FILE*)>;

  struct Place {
    off_t offset;
    bool taken;
  };

  DiskSet(File file, uint64_t cells) : file_(std::move(file)), cells_(cells) {}

  static Cell CellOf(std::string_view text);
  absl::StatusOr<Place> Find(const Cell& wanted) const;

  File file_;
  uint64_t cells_;
};

}  // namespace vlmc
