#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <type_traits>

#include "support/file.h"

namespace vlmc {

// SHA-256, for keys whose content someone else may choose.
using Digest = std::array<uint8_t, 32>;

Digest DigestOf(Bytes bytes);

// Extends a digest by more content. Where each link ends is part of the result.
Digest Chained(const Digest& earlier, Bytes bytes);

template <typename T>
  requires std::is_arithmetic_v<T>
Digest Chained(const Digest& earlier, T number) {
  return Chained(earlier, std::as_bytes(std::span(&number, 1)));
}

inline Digest Chained(const Digest& earlier, const Digest& other) {
  return Chained(earlier, std::as_bytes(std::span(other)));
}

}  // namespace vlmc
