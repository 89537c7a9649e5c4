#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "plan/program_generated.h"
#include "runtime/device/device.h"
#include "runtime/engine/batch.h"

namespace vlmc {

// The error for a plan that holds some other graph.
absl::Status NoTextModel();

// Turns batches into the jobs of a text model and its vision tower, each on the cheapest buckets that hold it.
class StepRunner {
 public:
  using Clock = std::chrono::steady_clock;

  // How long the host spent on a `vision` job: submitting it, and then waiting for it.
  struct TowerTime {
    SequenceId owner;
    Clock::duration time;
  };

  // Refuses a program that is not a text model. The device need not be loaded yet.
  static absl::StatusOr<StepRunner> Create(const fb::Program& program, Device& device);

  const BatchLimits& limits() const { return limits_; }

  // Refuses a prompt with a piece that no `vision` bucket holds. Thread-safe.
  absl::Status CheckFits(const VisualPrompt& prompt) const;

  // Queues the batch's `vision` jobs and then its tokens, if it has any. It waits only where the device's queue is
  // full.
  absl::Status Submit(const Batch& batch);
  // Completes the latest batch, which `samples_later`.
  absl::Status SubmitSampling(const Batch& batch);
  // Each waits for the oldest batch. The result is valid until the next call on this runner.
  absl::StatusOr<std::span<const ports::Sample>> WaitForSamples() { return Wait<ports::Sample>(); }
  absl::StatusOr<std::span<const float>> WaitForLogits() { return Wait<float>(); }
  // Those of the jobs that have ended since the last call.
  std::vector<TowerTime> TakeTowerTimes() { return std::exchange(tower_times_, {}); }

 private:
  enum Size : uint8_t {
    kTokens,
    kSequences,
    kPages,
    kRows,
    kAdjustments,
    kQueryTokens,
    kContextTokens,
    kPatches,
    kVisualTokens,
    kSizeCount
  };
  using Sizes = std::array<int32_t, kSizeCount>;
  static constexpr std::array<std::string_view, kSizeCount> kSizeNames = {
      ports::kNumTokens,   ports::kNumSequences,  ports::kNumPages,   ports::kNumRows,        ports::kNumAdjustments,
      ports::kQueryTokens, ports::kContextTokens, ports::kNumPatches, ports::kNumVisualTokens};

  struct Bucket {
    int entry;
    Sizes most;
  };

  // One of the tower's results.
  struct Pool {
    std::string result;
    std::string pool;
    size_t row_bytes;
  };

  struct Flight {
    bool ends_batch;
    std::optional<TowerTime> tower;
  };

  explicit StepRunner(Device& device) : device_(&device) { in_flight_.reserve(Device::kMaxJobsInFlight); }

  static std::vector<Bucket> BucketsOf(const fb::Program& program, std::string_view name);
  static const Bucket* CheapestFor(const std::vector<Bucket>& buckets, const Sizes& sizes);
  absl::Status FindPools(const fb::Program& program, const fb::VisionModel& vision);
  absl::StatusOr<int> EntryFor(const VisualPiece& piece) const;
  absl::Status PrepareEncoding(const Batch::Encoding& encoding);
  absl::Status PrepareTokens(const Batch& batch);
  absl::Status PrepareSampling(const Batch& batch);
  void ClearJob();
  void AddSize(Size size);
  absl::Status SubmitJob(Flight flight);
  absl::StatusOr<std::optional<Bytes>> WaitForJob();
  absl::StatusOr<Bytes> WaitForBatch();
  void Measure(const Batch& batch);
  void FindSlots(const Batch& batch);
  absl::Status AddEntry(const std::vector<Bucket>& buckets);

  template <typename Row>
  absl::StatusOr<std::span<const Row>> Wait() {
    const absl::StatusOr<Bytes> bytes = WaitForBatch();
    if (!bytes.ok()) return bytes.status();
    return std::span(reinterpret_cast<const Row*>(bytes->data()), bytes->size() / sizeof(Row));
  }

  Device* device_;
  std::vector<Bucket> forward_;
  std::vector<Bucket> logits_;
  std::vector<Bucket> sample_;
  std::vector<Bucket> vision_;
  std::vector<Pool> pools_;
  BatchLimits limits_{};

  std::vector<Flight> in_flight_;             // Oldest first.
  std::deque<std::vector<std::byte>> early_;  // The results of batches that were waited for to make room.
  std::vector<std::byte> returned_;
  std::vector<TowerTime> tower_times_;
  Clock::time_point device_returned_;

  // Storage for the job being built.
  Job job_;
  Sizes sizes_{};
  std::vector<int32_t> slots_;
};

}  // namespace vlmc
