#include "support/parallel.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <thread>
#include <vector>

namespace vlmc {

int AvailableProcessors() {
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
}

absl::Status ParallelFor(size_t count, int workers, absl::FunctionRef<absl::Status(size_t, int)> task) {
  std::atomic<size_t> next = 0;
  std::mutex mutex;
  size_t failed_index = count;
  absl::Status failure;
  const auto work = [&](int worker) {
    for (size_t index = next++; index < count; index = next++) {
      const absl::Status status = task(index, worker);
      if (status.ok()) continue;
      next = count;
      const std::scoped_lock lock(mutex);
      if (index < failed_index) {
        failed_index = index;
        failure = status;
      }
    }
  };
  {
    std::vector<std::jthread> threads;
    for (int worker = 1; worker < std::min<int64_t>(workers, static_cast<int64_t>(count)); ++worker) {
      threads.emplace_back(work, worker);
    }
    work(0);
  }
  return failure;
}

}  // namespace vlmc
