#include "runtime/image/pixel_buffer.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <deque>
#include <mutex>

#include "absl/base/config.h"
#include "absl/base/no_destructor.h"
#include "support/math.h"

namespace vlmc {
namespace {

// malloc gives large blocks back to the system, and then a page fault for each page costs more than filling it.
constexpr size_t kMinPooledBytes = size_t{128} << 10;
#ifdef ABSL_HAVE_ADDRESS_SANITIZER
constexpr bool kPools = false;  // It would hide misuse.
#else
constexpr bool kPools = true;
#endif

// Four sizes to each power of two, so that images of about the same size share blocks.
size_t BlockSize(size_t bytes) {
  return RoundUp(static_cast<int64_t>(bytes + kPixelBufferSlack), static_cast<int64_t>(std::bit_floor(bytes) / 4));
}

// Keeps the blocks that were freed last. They are mappings of their own, so that one that is dropped leaves nothing.
class BlockPool {
 public:
  void* Take(size_t size) {
    {
      const std::scoped_lock lock(mutex_);
      if (const auto block = std::ranges::find(spare_, size, &Block::size); block != spare_.end()) {
        void* const memory = block->memory;
        spare_.erase(block);
        spare_bytes_ -= size;
        return memory;
      }
    }
    void* const memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) throw std::bad_alloc();
    madvise(memory, size, MADV_HUGEPAGE);
    return memory;
  }

  void Give(void* memory, size_t size) {
    if (size > kMaxSparePixelBytes / 2) return static_cast<void>(munmap(memory, size));
    std::unique_lock lock(mutex_);
    spare_.push_front({.memory = memory, .size = size});
    spare_bytes_ += size;
    while (spare_bytes_ > kMaxSparePixelBytes) {
      const Block oldest = spare_.back();
      spare_.pop_back();
      spare_bytes_ -= oldest.size;
      lock.unlock();
      munmap(oldest.memory, oldest.size);
      lock.lock();
    }
  }

 private:
  struct Block {
    void* memory;
    size_t size;
  };

  std::mutex mutex_;
  std::deque<Block> spare_;  // The newest first.
  size_t spare_bytes_ = 0;
};

BlockPool& Pool() {
  static absl::NoDestructor<BlockPool> pool;
  return *pool;
}

bool IsPooled(size_t bytes) { return kPools && bytes >= kMinPooledBytes; }

}  // namespace

void* AllocatePixels(size_t bytes) {
  return IsPooled(bytes) ? Pool().Take(BlockSize(bytes)) : ::operator new(bytes + kPixelBufferSlack);
}

void FreePixels(void* memory, size_t bytes) {
  IsPooled(bytes) ? Pool().Give(memory, BlockSize(bytes)) : ::operator delete(memory);
}

}  // namespace vlmc
