#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "runtime/cpu/thread_pool.h"
#include "runtime/cuda/driver_api.h"
#include "support/file.h"

namespace vlmc {

// Takes the inputs of the jobs in flight to the GPU through pinned memory. Pinning is too slow to do while serving.
class InputStaging {
 public:
  struct Piece {
    CUdeviceptr to;
    Bytes bytes;
  };

  InputStaging();

  // No job's pieces may span more of the device's memory than this.
  absl::Status Reserve(size_t bytes);
  // Queues the copies of the next job, and sorts its pieces.
  absl::Status Upload(std::span<Piece> pieces, CUstream stream);
  // The oldest job has ended.
  void Release() { held_.pop_front(); }

 private:
  struct Range {
    size_t begin = 0;
    size_t end = 0;
  };

  std::optional<size_t> FindRoom(size_t bytes) const;

  PinnedMemory memory_;
  size_t capacity_ = 0;
  std::deque<Range> held_;  // One for each job in flight.
  cpu::ThreadPool copiers_;
};

}  // namespace vlmc
