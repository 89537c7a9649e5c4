#include "runtime/batch/disk_set.h"

#include <unistd.h>

#include <bit>
#include <cerrno>

#include "support/digest.h"
#include "support/status.h"

namespace vlmc {
namespace {

absl::Status Failure() { return absl::ErrnoToStatus(errno, "cannot keep the batch's index in /tmp"); }

}  // namespace

absl::StatusOr<DiskSet> DiskSet::Create(int64_t capacity) {
  File file(std::tmpfile(), std::fclose);
  if (file == nullptr) return Failure();
  return DiskSet(std::move(file), 2 * capacity + 1);
}

DiskSet::Cell DiskSet::CellOf(std::string_view text) {
  return std::bit_cast<std::array<Cell, 2>>(DigestOf(AsBytes(text))).front();
}

absl::StatusOr<DiskSet::Place> DiskSet::Find(const Cell& wanted) const {
  for (uint64_t index = wanted[0] % cells_;; index = (index + 1) % cells_) {
    const auto offset = static_cast<off_t>(index * sizeof(Cell));
    Cell found{};  // Past the end of the file, it stays empty.
    if (pread(fileno(file_.get()), found.data(), sizeof found, offset) < 0) return Failure();
    if (found == wanted || found == Cell{}) return Place{.offset = offset, .taken = found == wanted};
  }
}

absl::StatusOr<bool> DiskSet::Contains(std::string_view text) const {
  ASSIGN_OR_RETURN(const Place place, Find(CellOf(text)));
  return place.taken;
}

absl::StatusOr<bool> DiskSet::Insert(std::string_view text) {
  const Cell cell = CellOf(text);
  ASSIGN_OR_RETURN(const Place place, Find(cell));
  if (place.taken) return false;
  if (pwrite(fileno(file_.get()), cell.data(), sizeof cell, place.offset) < 0) return Failure();
  return true;
}

}  // namespace vlmc
