#pragma once

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "runtime/device/device.h"

namespace vlmc {

// What a plan takes.
struct MemoryNeeds {
  uint64_t fixed_bytes;  // Everything but the KV cache.
  uint64_t page_bytes;
  int page_tokens;
  int max_model_len;
  bool explicit_max_model_len;
  int max_sequences;
  bool has_tower = false;  // Its weights, arena and pools are among the fixed bytes.
};

// What the user asked for.
struct MemoryFlags {
  std::optional<int> max_model_len;
  std::optional<uint64_t> kv_cache_memory_bytes;
  std::optional<double> gpu_memory_utilization;  // The share of the device's total that the whole plan may take.
};

struct MemoryBudget {
  int kv_pages;
  int context;  // The most tokens of one sequence. The pages hold at least one that long.
};

// Sizes the KV cache and the context, or says what is short and which flag would make it fit.
absl::StatusOr<MemoryBudget> BudgetMemory(const MemoryNeeds& needs, const DeviceMemory& device,
                                          const MemoryFlags& flags);

}  // namespace vlmc
