#pragma once

#include <cstdint>

namespace vlmc {

// As of the engine's latest step.
struct EngineStats {
  int64_t running = 0;
  int64_t waiting = 0;
  int64_t kv_pages_in_use = 0;  // A page that only the prefix cache holds is not in use.
  int64_t pool_rows_in_use = 0;

  // Since the start.
  int64_t steps = 0;
  int64_t preemptions = 0;
  int64_t prompt_tokens = 0;  // Of the sequences that have had their first token.
  int64_t generated_tokens = 0;
  int64_t prefix_queries = 0;  // In tokens.
  int64_t prefix_hits = 0;
  int64_t vision_queries = 0;  // In vision jobs.
  int64_t vision_hits = 0;
  double busy_seconds = 0;  // With a step on the device.
};

}  // namespace vlmc
