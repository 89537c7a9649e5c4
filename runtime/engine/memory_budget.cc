#include "runtime/engine/memory_budget.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <string>

#include "support/log.h"
#include "support/math.h"
#include "support/status.h"

namespace vlmc {
namespace {

std::string Amount(uint64_t bytes) { return absl::StrCat(bytes, " bytes (", HumanBytes(bytes), ")"); }

uint64_t UsableBytes(const DeviceMemory& device, const MemoryFlags& flags) {
  const double share = flags.gpu_memory_utilization.value_or(1) * static_cast<double>(device.total_bytes);
  return std::min(device.free_bytes, static_cast<uint64_t>(share));
}

// What stands in the way of a KV cache of `kv_bytes`, and how to remove it.
std::string Obstacles(uint64_t kv_bytes, const MemoryNeeds& needs, const DeviceMemory& device,
                      const MemoryFlags& flags) {
  const uint64_t total = needs.fixed_bytes + kv_bytes;
  if (total > device.free_bytes) {
    return absl::StrCat("the device has ", Amount(device.free_bytes), " free; free ",
                        HumanBytes(total - device.free_bytes),
                        " more, or compile a quantized checkpoint or with a lower --max-num-batched-tokens",
                        needs.has_tower ? " or --max-pixels" : "");
  }
  std::string text;
  if (const uint64_t usable = UsableBytes(device, flags); total > usable) {
    const double share = std::ceil(100 * static_cast<double>(total) / static_cast<double>(device.total_bytes)) / 100;
    absl::StrAppend(&text, "--gpu-memory-utilization allows ", Amount(usable), "; raise it to ", share);
  }
  if (const uint64_t cap = flags.kv_cache_memory_bytes.value_or(kv_bytes); kv_bytes > cap) {
    absl::StrAppend(&text, text.empty() ? "" : ", and ", "--kv-cache-memory-bytes allows ", Amount(cap),
                    "; raise it to ", kv_bytes);
  }
  return text;
}

}  // namespace

absl::StatusOr<MemoryBudget> BudgetMemory(const MemoryNeeds& needs, const DeviceMemory& device,
                                          const MemoryFlags& flags) {
  const int wanted = flags.max_model_len.value_or(needs.max_model_len);
  if (wanted > needs.max_model_len) {
    return Invalid("--max-model-len is ", wanted, ", but the plan was compiled for at most ", needs.max_model_len,
                   " tokens; lower it, or compile again with that length");
  }
  const uint64_t usable = UsableBytes(device, flags);
  const uint64_t spare = usable - std::min(usable, needs.fixed_bytes);
  const uint64_t kv_bytes = std::min(spare, flags.kv_cache_memory_bytes.value_or(spare));
  const auto affordable = static_cast<int64_t>(kv_bytes / needs.page_bytes);

  const int64_t context_pages = CeilDiv(wanted, needs.page_tokens);
  const bool is_explicit = flags.max_model_len.has_value() || needs.explicit_max_model_len;
  if (const int64_t least = is_explicit ? context_pages : 1; affordable < least) {
    const uint64_t least_bytes = least * needs.page_bytes;
    return absl::ResourceExhaustedError(
        absl::StrCat("too little memory: the weights and buffers take ", Amount(needs.fixed_bytes),
                     " and a KV cache for ", is_explicit ? wanted : needs.page_tokens, " tokens takes ",
                     Amount(least_bytes), ", but ", Obstacles(least_bytes, needs, device, flags),
                     affordable > 0 ? absl::StrCat(", or pass --max-model-len ", affordable * needs.page_tokens) : ""));
  }
  // Kernels address KV slots with 32 bits.
  const int64_t addressable = std::numeric_limits<int32_t>::max() / needs.page_tokens;
  const int64_t pages = std::min({affordable, context_pages * needs.max_sequences, addressable});
  return MemoryBudget{.kv_pages = static_cast<int>(pages),
                      .context = static_cast<int>(std::min<int64_t>(wanted, pages * needs.page_tokens))};
}

}  // namespace vlmc
