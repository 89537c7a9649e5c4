#include "plan/header.h"

#include <xxhash.h>

#include <cstddef>

namespace vlmc {

uint64_t PlanHeader::ComputeChecksum() const {
  return Checksum(std::as_bytes(std::span(this, 1)).first(offsetof(PlanHeader, checksum)));
}

uint64_t Checksum(Bytes bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

}  // namespace vlmc
