#pragma once

#include <array>
#include <cstdint>

#include "support/file.h"

namespace vlmc {

inline constexpr std::array<char, 8> kPlanMagic = {'V', 'L', 'M', 'C', 'P', 'L', 'A', 'N'};
inline constexpr uint32_t kPlanFormatVersion = 1;

// A plan is this page, the weight segments with no gaps, and the program, so checksums cover every byte.
struct PlanHeader {
  std::array<char, 8> magic = kPlanMagic;
  uint32_t format_version = kPlanFormatVersion;
  uint32_t min_cuda_version = 0;  // As cuDriverGetVersion reports it: 13000 is 13.0.
  std::array<char, 32> compiler_version{};
  uint64_t program_offset = 0;
  uint64_t program_bytes = 0;
  uint64_t program_checksum = 0;
  std::array<char, 4016> reserved{};
  uint64_t checksum = 0;  // Of all that comes before it.

  uint64_t ComputeChecksum() const;
};
static_assert(sizeof(PlanHeader) == 4096);

uint64_t Checksum(Bytes bytes);

}  // namespace vlmc
