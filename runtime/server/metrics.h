#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>

#include "runtime/engine/engine.h"

namespace vlmc {

// What /metrics reports, under vLLM's names where it has one. Threads may share it.
class Metrics {
 public:
  using Clock = std::chrono::steady_clock;

  // One choice of a call, so far.
  struct Sequence {
    int64_t prompt_tokens;
    Clock::time_point arrived;
    Clock::time_point admitted;  // Until its first token, when it was submitted.
    Clock::time_point first_token;
    Clock::time_point last_token;
    int64_t generated = 0;
  };

  Metrics(const Engine& engine, const std::string& model_name);
  Metrics(const Metrics&) = delete;
  Metrics& operator=(const Metrics&) = delete;
  ~Metrics();

  void CountToken(const Output& output, Sequence& sequence);
  void CountResponse(int http_status);
  // `preparing` calls have yet to reach the engine, and count as waiting.
  std::string Text(int64_t preparing) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace vlmc
