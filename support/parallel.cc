#include "support/parallel.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "absl/base/no_destructor.h"

namespace vlmc {
namespace {

// Threads that stay between calls, since starting one costs more than a small task. No call waits for a free one.
class Helpers {
 public:
  // Runs `work(0)` here, and `work(1)` to `work(count)` on those of as many helpers as arrive before it returns.
  void Run(int count, absl::FunctionRef<void(int)> work) noexcept {
    Call call = {.work = work};
    std::unique_lock lock(mutex_);
    offers_.insert(offers_.end(), count, &call);
    const size_t missing = offers_.size() - std::min(idle_, offers_.size());
    idle_ += missing;
    lock.unlock();
    for (size_t index = 0; index < missing; ++index) std::thread(&Helpers::Serve, this).detach();
    offered_.notify_one();
    work(0);
    lock.lock();
    std::erase(offers_, &call);
    call.left.wait(lock, [&] { return call.working == 0; });
  }

 private:
  static constexpr size_t kMaxIdle = 64;

  struct Call {
    absl::FunctionRef<void(int)> work;
    int arrived = 0;
    int working = 0;
    std::condition_variable left;
  };

  void Serve() {
    std::unique_lock lock(mutex_);
    while (true) {
      offered_.wait(lock, [&] { return !offers_.empty(); });
      Call& call = *offers_.front();
      offers_.pop_front();
      --idle_;
      ++call.working;
      const int worker = ++call.arrived;
      // Each helper wakes two more, which keeps that off the caller's path.
      const size_t more = std::min<size_t>(offers_.size(), 2);
      lock.unlock();
      for (size_t index = 0; index < more; ++index) offered_.notify_one();
      call.work(worker);
      lock.lock();
      if (--call.working == 0) call.left.notify_one();
      if (idle_ >= kMaxIdle) return;
      ++idle_;
    }
  }

  std::mutex mutex_;
  std::condition_variable offered_;
  std::deque<Call*> offers_;
  size_t idle_ = 0;  // With those that are starting. Never fewer than the offers.
};

}  // namespace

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
  static absl::NoDestructor<Helpers> helpers;
  const auto threads = static_cast<int>(std::min<int64_t>(workers, static_cast<int64_t>(count)));
  threads > 1 ? helpers->Run(threads - 1, work) : work(0);
  return failure;
}

}  // namespace vlmc
