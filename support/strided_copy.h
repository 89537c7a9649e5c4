#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace vlmc {

// Copies `count` elements of 1, 2 or 4 bytes. Strides are in elements.
inline void CopyStrided(int64_t element_bytes, int64_t count, const std::byte* from, int64_t from_stride, std::byte* to,
                        int64_t to_stride) {
  const auto copy = [&]<int64_t kBytes>() {
    for (int64_t index = 0; index < count; ++index) {
      std::memcpy(to + index * to_stride * kBytes, from + index * from_stride * kBytes, kBytes);
    }
  };
  if (element_bytes == 1) return copy.operator()<1>();
  element_bytes == 2 ? copy.operator()<2>() : copy.operator()<4>();
}

}  // namespace vlmc
