#pragma once

#include <cstddef>
#include <cstdint>
#include <new>
#include <vector>

namespace vlmc {

// This many bytes past the end of a PixelBuffer may be read, so that loops over pixels can load whole words and
// vectors.
inline constexpr size_t kPixelBufferSlack = 64;

// Large buffers that are freed are kept for reuse, up to this much in all.
inline constexpr size_t kMaxSparePixelBytes = size_t{256} << 20;

void* AllocatePixels(size_t bytes);
void FreePixels(void* memory, size_t bytes);

template <typename T>
struct PixelAllocator {
  using value_type = T;

  PixelAllocator() = default;
  template <typename Other>
  explicit PixelAllocator(const PixelAllocator<Other>&) {}

  T* allocate(size_t count) { return static_cast<T*>(AllocatePixels(count * sizeof(T))); }
  void deallocate(T* memory, size_t count) { FreePixels(memory, count * sizeof(T)); }
  void construct(T*) {}
  bool operator==(const PixelAllocator&) const = default;
};

// A vector whose `resize` leaves the new bytes uninitialized.
using PixelBuffer = std::vector<uint8_t, PixelAllocator<uint8_t>>;

}  // namespace vlmc
