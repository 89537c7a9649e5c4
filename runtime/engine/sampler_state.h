#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "plan/sampling.h"
#include "runtime/engine/request.h"

namespace vlmc {

// The host's side of one sequence's sampling: the rows that plan/sampling.h takes. A token costs O(1) to record.
class SamplerState {
 public:
  SamplerState(const SamplingSettings& settings, std::span<const int32_t> prompt);

  // Whether the next row depends on every token generated so far.
  bool has_penalties() const { return repetition_penalty_ != 1 || presence_penalty_ != 0 || frequency_penalty_ != 0; }
  void Record(int32_t generated_token);

  std::span<const ports::Adjustment> adjustments() const { return adjustments_; }
  // Its noise depends on the seed and `output_index` alone, so not on the rest of the batch.
  ports::SamplingRow Row(int output_index, int first_adjustment) const;

 private:
  struct Use {
    int adjustment;
    bool generated = false;
  };

  Use& UseOf(int32_t token);

  ports::SamplingRow row_;
  uint64_t seed_;
  float repetition_penalty_;
  float presence_penalty_;
  float frequency_penalty_;
  std::vector<ports::Adjustment> adjustments_;
  absl::flat_hash_map<int32_t, Use> uses_;
};

}  // namespace vlmc
