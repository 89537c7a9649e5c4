// What a checkpoint says of an FP8 KV cache, whatever the format of its weights.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/checkpoint/config.h"
#include "compiler/checkpoint/tensor_set.h"

namespace vlmc::checkpoint {

// The cache holds keys and values divided by these. Each has one entry, or one for each head.
struct KvScales {
  std::vector<float> keys = {1};
  std::vector<float> values = {1};
};

// Whether quantization settings ask for an FP8 cache. An error if they ask for another kind.
absl::StatusOr<bool> ReadKvCacheScheme(const Config& settings);

bool HasKvScales(const TensorSet& tensors);
// Nothing if none are stored for the module `attention`. Of several spellings, the usual one counts.
absl::StatusOr<std::optional<KvScales>> ReadKvScales(TensorSet& tensors, const std::string& attention, int64_t heads);
void IgnoreKvScales(TensorSet& tensors, const std::string& attention);

}  // namespace vlmc::checkpoint
