#pragma once

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"

namespace vlmc::cpu {

// Runs the short parallel loops of a decode step. Threads claim tasks one at a time and the caller waits for tasks,
// not for threads, so a thread that the system has not scheduled delays nobody. Idle threads spin briefly, then sleep.
class ThreadPool {
 public:
  // The thread that calls Run is one of `threads`.
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int64_t threads() const { return std::ssize(workers_) + 1; }

  // Calls `task` with each index below `count`, starting them in order. One call at a time.
  void Run(int64_t count, absl::FunctionRef<void(int64_t index)> task);
  // Cuts `count` items into ranges of `grain`, the last perhaps short.
  void RunRanges(int64_t count, int64_t grain, absl::FunctionRef<void(int64_t begin, int64_t end)> task);

 private:
  static constexpr size_t kCacheLineBytes = 64;

  bool HasTasks() const;
  void RunTasks();
  void Work();

  // The number of tasks in the high half, and the next one in the low half. One word holds both, so a claim that
  // arrives late is either void or a valid claim on the next loop.
  alignas(kCacheLineBytes) std::atomic<uint64_t> claims_ = 0;
  const absl::FunctionRef<void(int64_t)>* task_ = nullptr;
  alignas(kCacheLineBytes) std::atomic<uint32_t> unfinished_ = 0;
  std::atomic<bool> caller_asleep_ = false;
  alignas(kCacheLineBytes) std::atomic<uint32_t> wakeups_ = 0;
  std::atomic<bool> workers_asleep_ = false;
  std::atomic<bool> stopping_ = false;
  std::vector<std::thread> workers_;
};

}  // namespace vlmc::cpu
