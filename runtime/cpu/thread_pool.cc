#include "runtime/cpu/thread_pool.h"

#include <algorithm>
#include <chrono>

#include "hwy/cache_control.h"
#include "support/math.h"

namespace vlmc::cpu {
namespace {

// Long enough to span the serial work between two decode steps, since waking a thread takes as long as a small matmul.
constexpr std::chrono::microseconds kSpinTime(300);
constexpr int kPausesBetweenYields = 256;

bool IsClaim(uint64_t claims) { return static_cast<uint32_t>(claims) < claims >> 32U; }

// Yields as it spins, or threads that outnumber the processors would starve the ones with work.
template <typename Condition>
bool SpinUntil(Condition condition) {
  if (condition()) return true;
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  while (std::chrono::steady_clock::now() < deadline) {
    for (int pause = 0; pause < kPausesBetweenYields; ++pause) {
      if (condition()) return true;
      hwy::Pause();
    }
    std::this_thread::yield();
  }
  return condition();
}

}  // namespace

ThreadPool::ThreadPool(int threads) {
  for (int worker = 1; worker < threads; ++worker) workers_.emplace_back([this] { Work(); });
}

ThreadPool::~ThreadPool() {
  stopping_ = true;
  ++wakeups_;
  wakeups_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::Run(int64_t count, absl::FunctionRef<void(int64_t)> task) {
  if (count == 1 || workers_.empty()) {
    for (int64_t index = 0; index < count; ++index) task(index);
    return;
  }
  task_ = &task;
  unfinished_ = static_cast<uint32_t>(count);
  claims_ = static_cast<uint64_t>(count) << 32U;
  if (workers_asleep_.exchange(false)) {
    ++wakeups_;
    wakeups_.notify_all();
  }
  RunTasks();
  if (SpinUntil([this] { return unfinished_ == 0; })) return;
  caller_asleep_ = true;
  while (const uint32_t seen = unfinished_) unfinished_.wait(seen);
  caller_asleep_ = false;
}

void ThreadPool::RunRanges(int64_t count, int64_t grain, absl::FunctionRef<void(int64_t, int64_t)> task) {
  Run(CeilDiv(count, grain), [&](int64_t index) { task(index * grain, std::min(count, (index + 1) * grain)); });
}

bool ThreadPool::HasTasks() const { return IsClaim(claims_); }

void ThreadPool::RunTasks() {
  uint32_t finished = 0;
  for (uint64_t claim = claims_++; IsClaim(claim); claim = claims_++) {
    (*task_)(static_cast<uint32_t>(claim));
    ++finished;
  }
  if (finished > 0 && unfinished_.fetch_sub(finished) == finished && caller_asleep_) unfinished_.notify_one();
}

void ThreadPool::Work() {
  const auto needed = [this] { return HasTasks() || stopping_; };
  while (!stopping_) {
    if (SpinUntil(needed)) {
      RunTasks();
      continue;
    }
    const uint32_t seen = wakeups_;
    workers_asleep_ = true;
    if (!needed()) wakeups_.wait(seen);
  }
}

}  // namespace vlmc::cpu
