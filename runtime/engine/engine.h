#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <mutex>
#include <optional>
#include <random>
#include <thread>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "runtime/engine/engine_stats.h"
#include "runtime/engine/memory_budget.h"
#include "runtime/engine/output_stream.h"
#include "runtime/engine/request.h"
#include "runtime/engine/scheduler.h"
#include "runtime/engine/step_runner.h"
#include "runtime/tokenizer/tokenizer.h"

namespace vlmc {

struct EngineOptions {
  MemoryBudget memory;
  int max_sequences;  // At most the runner's limit.
  int vocab_size;
  std::vector<int32_t> stop_token_ids;                              // The model's own.
  bool run_ahead = false;                                           // Submits the next step while this one runs.
  int max_unfinished = 16384;                                       // Sequences that run or wait.
  uint64_t max_pixel_bytes = std::numeric_limits<uint64_t>::max();  // Of those. One call alone may have more.
  int max_batched_tokens = std::numeric_limits<int>::max();
  CacheOptions caches;
  WorkBudget prefill_budget;
  std::chrono::duration<double> hang_timeout = std::chrono::hours(1);
};

// Generates text on a thread of its own, performing what the scheduler decides. All methods are thread-safe.
class Engine {
 public:
  // Called on the engine's thread, so it must be quick. Each request ends with one output whose `finish` is set, unless
  // it is cancelled.
  using Listener = std::function<void(Output)>;

  struct Ticket {
    SequenceId first;
    int count;
  };

  // The runner's device is loaded, and outlives the engine. So does the tokenizer; without one, outputs have no text.
  Engine(StepRunner runner, const Tokenizer* tokenizer, EngineOptions options);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  // Queues all the requests or none. A full queue is ResourceExhausted.
  absl::StatusOr<Ticket> Submit(std::vector<Request> requests, Listener listener);
  // Submits, waits until all have ended, and returns the first error. The listener is not told of errors.
  absl::Status Generate(std::vector<Request> requests, const Listener& listener);
  // Takes effect between steps, so the listener may still be called a little later.
  void Cancel(Ticket ticket);
  // Fails every request, present and future, and returns once their listeners have been told.
  void Stop();

  // Not ok once the engine has stopped or its device has failed, or while a step is past `hang_timeout`.
  absl::Status health() const;
  // Waits until the engine has ended and has told all listeners. Returns the device's error, if that was the cause.
  absl::Status WaitUntilEnded();

  EngineStats stats() const;

  const EngineOptions& options() const { return options_; }
  const BatchLimits& limits() const { return runner_.limits(); }

 private:
  using Clock = std::chrono::steady_clock;

  struct Submission {
    SequenceId first;
    std::vector<Request> requests;
    std::shared_ptr<const Listener> listener;
    Clock::time_point time;
  };

  // Where one sequence's tokens go.
  struct Stream {
    OutputStream outputs;
    std::shared_ptr<const Listener> listener;
  };

  absl::Status CountPixels(std::vector<Request>& requests);
  void Run();
  absl::Status RunSteps();
  absl::Status SubmitSteps();
  absl::Status FinishStep();
  void Report(bool busy);
  bool TakeMessages(bool wait);
  void Start(Submission& submission);
  void Deliver(const Scheduler::Token& token);
  void Forget(SequenceId id);

  const EngineOptions options_;
  const Tokenizer* const tokenizer_;

  std::atomic<uint64_t> pixel_bytes_ = 0;  // Outlives the requests, which count themselves out.

  // The engine's thread alone uses these.
  StepRunner runner_;
  Scheduler scheduler_;
  Batch batch_;  // The latest.
  absl::flat_hash_map<SequenceId, Stream> streams_;
  std::mt19937_64 seeds_{std::random_device()()};

  std::atomic<int> unfinished_ = 0;
  mutable std::mutex mutex_;  // Guards what follows.
  std::condition_variable changed_;
  std::vector<Submission> submissions_;
  std::vector<Ticket> cancellations_;
  SequenceId next_id_ = 0;
  absl::Status health_;
  EngineStats stats_;
  std::optional<Clock::time_point> busy_since_;  // The latest report, if a step was under way then.
  std::optional<absl::Status> outcome_;

  std::jthread thread_;  // Last, so that it starts after the rest and is joined before it.
};

}  // namespace vlmc
