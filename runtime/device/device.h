#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "support/file.h"

namespace vlmc {

struct StepRange {
  static constexpr size_t kAll = std::numeric_limits<size_t>::max();

  size_t first = 0;
  size_t end = kAll;

  bool starts() const { return first == 0; }
  bool finishes() const { return end == kAll; }
};

// Entry points to run back to back, with what goes in and what comes out.
struct Job {
  struct Input {
    std::string_view port;
    Bytes bytes;
  };
  struct Read {
    std::string_view port;
    size_t bytes;  // From the start of the output.
  };

  // From the start of one output to a place in another.
  struct Copy {
    std::string_view from;
    std::string_view to;
    size_t offset;
    size_t bytes;
  };

  std::vector<int> entries;   // Indices into `Program.entries`.
  std::vector<Input> inputs;  // Those that no entry point of the job takes are ignored.
  std::vector<Read> reads;
  std::vector<Copy> copies;  // Made after the entry points have run.
  // Of a lone entry point that pauses. It keeps its inputs, and no other one that pauses may run until it finishes.
  StepRange steps;
};

struct DeviceMemory {
  uint64_t total_bytes;
  uint64_t free_bytes;  // For the plan, once the device's own needs are set aside.
};

// Runs one plan, which outlives it. One thread uses it at a time.
class Device {
 public:
  static constexpr int kMaxJobsInFlight = 8;

  virtual ~Device() = default;

  virtual std::string Name() const = 0;
  // What there is before Load.
  virtual DeviceMemory Memory() const = 0;
  // Checks and places the weights, and reserves the arena, the ports and `kv_pages` pages, whose contents are
  // undefined.
  virtual absl::Status Load(int64_t kv_pages) = 0;

  // Copies the inputs and queues the job behind earlier ones. The CPU runs it before returning.
  virtual absl::Status Submit(const Job& job) = 0;
  // Waits for the oldest job and returns its reads, which stay valid until the next Submit or Wait.
  virtual absl::StatusOr<std::vector<Bytes>> Wait() = 0;
};

}  // namespace vlmc
