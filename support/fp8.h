// Conversions between float and FP8 of the kind E4M3FN: 4 exponent bits, 3 fraction bits, one NaN and no infinity.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

namespace vlmc {

inline constexpr float kFp8Max = 448;

// Rounds to nearest even, and stops at `kFp8Max`. NaN stays NaN.
inline uint8_t ToFp8(float value) {
  const uint32_t sign = std::signbit(value) ? 0x80 : 0;
  if (std::isnan(value)) return static_cast<uint8_t>(sign | 0x7F);
  const float magnitude = std::min(std::abs(value), kFp8Max);
  // Floats near 2^14 are as far apart as the subnormals of FP8, so the sum rounds and leaves the code in its low bits.
  if (magnitude < 0x1p-6F) return static_cast<uint8_t>(sign | (std::bit_cast<uint32_t>(magnitude + 0x1p14F) & 0xF));
  const auto bits = std::bit_cast<uint32_t>(magnitude);
  const uint32_t rounded = (bits + 0x7FFFF + ((bits >> 20) & 1)) >> 20;
  return static_cast<uint8_t>(sign | (rounded - ((127 - 7) << 3)));
}

inline float FromFp8(uint8_t byte) {
  const uint32_t code = byte & 0x7FU;
  if (code == 0x7F) return std::numeric_limits<float>::quiet_NaN();
  const float magnitude =
      code < 8 ? static_cast<float>(code) * 0x1p-9F : std::bit_cast<float>((code + ((127 - 7) << 3)) << 20);
  return (byte & 0x80) != 0 ? -magnitude : magnitude;
}

}  // namespace vlmc
