#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "plan/sampling.h"
#include "runtime/engine/batch.h"
#include "runtime/engine/constraint.h"
#include "runtime/engine/repetition.h"
#include "runtime/engine/request.h"

namespace vlmc {

// The host's side of one sequence's sampling: the rows that plan/sampling.h takes, and when the reply ends.
class SamplerState {
 public:
  SamplerState(const Request& request, int vocab_size);

  // Whether the next row depends on every token generated so far.
  bool needs_every_token() const { return has_penalties() || ngrams_ || constraint_ != nullptr; }
  // Returns why the reply ends with this token, its length aside.
  FinishReason Record(int32_t token);

  // The most that the next row has, even if a token is recorded before it.
  int MostAdjustments() const {
    return std::min(static_cast<int>(adjustments_.size()) + (has_penalties() ? 1 : 0), vocab_size_);
  }
  // The row's noise depends on the seed and `output_index` alone, so not on the rest of the batch.
  void AddRow(int output_index, Batch& batch);

 private:
  struct Use {
    int adjustment;
    bool generated = false;
  };

  bool has_penalties() const { return repetition_penalty_ != 1 || presence_penalty_ != 0 || frequency_penalty_ != 0; }
  Use& UseOf(int32_t token);
  int AddMask(bool too_short, Batch& batch);

  ports::SamplingRow row_;
  uint64_t seed_;
  int vocab_size_;
  int min_tokens_;
  float repetition_penalty_;
  float presence_penalty_;
  float frequency_penalty_;
  std::vector<int32_t> stop_tokens_;  // Sorted.
  std::vector<int32_t> reply_;
  std::vector<ports::Adjustment> adjustments_;
  absl::flat_hash_map<int32_t, Use> uses_;
  std::optional<NgramIndex> ngrams_;
  RepetitionDetector repetitions_;
  std::unique_ptr<Constraint> constraint_;
};

// Adds a row that gives the log-probability of `token`, a prompt's next, and takes one adjustment.
void AddScoringRow(int32_t token, int top_logprobs, Batch& batch);

}  // namespace vlmc
