#include "runtime/image/pixel_buffer.h"

#include <sys/mman.h>

#include <memory>

namespace vlmc {

void* AllocatePixels(size_t bytes) {
  constexpr size_t kHugePage = size_t{2} << 20;
  // Not an aligned allocation: malloc maps those afresh each time, where it reuses plain ones without a page fault.
  void* memory = ::operator new(bytes + kPixelBufferSlack);
  void* aligned = memory;
  if (std::align(kHugePage, kHugePage, aligned, bytes) != nullptr) {
    madvise(aligned, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  }
  return memory;
}

}  // namespace vlmc
