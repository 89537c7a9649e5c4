#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "plan/program_generated.h"
#include "runtime/device/device.h"
#include "runtime/engine/batch.h"

namespace vlmc {

// The error for a plan that holds some other graph.
absl::Status NoTextModel();

// Turns batches into the jobs of a text model, each on the cheapest buckets that hold it.
class StepRunner {
 public:
  // Refuses a program that is not a text model. The device need not be loaded yet.
  static absl::StatusOr<StepRunner> Create(const fb::Program& program, Device& device);

  const BatchLimits& limits() const { return limits_; }

  absl::Status Submit(const Batch& batch);
  // Each waits for the oldest batch. The result is valid until the next call on this runner.
  absl::StatusOr<std::span<const ports::Sample>> WaitForSamples() { return Wait<ports::Sample>(); }
  absl::StatusOr<std::span<const float>> WaitForLogits() { return Wait<float>(); }

 private:
  enum Size : uint8_t { kTokens, kSequences, kPages, kRows, kAdjustments, kQueryTokens, kSizeCount };
  using Sizes = std::array<int32_t, kSizeCount>;
  static constexpr std::array<std::string_view, kSizeCount> kSizeNames = {ports::kNumTokens,      ports::kNumSequences,
                                                                          ports::kNumPages,       ports::kNumRows,
                                                                          ports::kNumAdjustments, ports::kQueryTokens};

  struct Bucket {
    int entry;
    Sizes most;
  };

  explicit StepRunner(Device& device) : device_(&device) {}

  static std::vector<Bucket> BucketsOf(const fb::Program& program, std::string_view name);
  void Measure(const Batch& batch);
  void FindSlots(const Batch& batch);
  absl::Status AddEntry(const std::vector<Bucket>& buckets);

  template <typename Row>
  absl::StatusOr<std::span<const Row>> Wait() {
    const absl::StatusOr<std::vector<Bytes>> reads = device_->Wait();
    if (!reads.ok()) return reads.status();
    const Bytes bytes = reads->empty() ? Bytes() : reads->front();
    return std::span(reinterpret_cast<const Row*>(bytes.data()), bytes.size() / sizeof(Row));
  }

  Device* device_;
  std::vector<Bucket> forward_;
  std::vector<Bucket> logits_;
  std::vector<Bucket> sample_;
  BatchLimits limits_{};
  size_t vocab_size_ = 0;

  // Storage for the job being built.
  Job job_;
  Sizes sizes_{};
  std::vector<int32_t> slots_;
};

}  // namespace vlmc
