#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runtime/engine/request.h"
#include "runtime/engine/scheduler.h"
#include "runtime/engine/stop_strings.h"
#include "runtime/tokenizer/tokenizer.h"

namespace vlmc {

// Turns what the scheduler says of one sequence into its outputs.
class OutputStream {
 public:
  using Clock = std::chrono::steady_clock;

  // `index` is the outputs'. The tokenizer outlives it; without one, outputs have no text.
  OutputStream(int index, const Request& request, const Tokenizer* tokenizer, Clock::time_point submitted);

  int index() const { return index_; }
  void OnAdmitted(int cached_tokens);
  void AddTowerTime(Clock::duration time) { tower_time_ += time; }
  // The scores of the prompt wait for the first generated token. A stop string may end the sequence.
  std::optional<Output> Add(const Scheduler::Token& token);

 private:
  void WriteText(StreamDecoder& decoder, Output& output);

  int index_;
  int top_logprobs_;
  int prompt_top_logprobs_;
  int min_tokens_;
  int generated_ = 0;
  bool keeps_stop_;
  const Tokenizer* tokenizer_;
  std::vector<int32_t> shown_tokens_;
  std::optional<StreamDecoder> decoder_;
  StopStrings stops_;
  Clock::time_point submitted_;
  Clock::duration tower_time_{};
  Output next_;  // What is known of it so far.
};

}  // namespace vlmc
