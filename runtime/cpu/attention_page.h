#pragma once

// The Highway kernel behind attention.h.

#include <cstddef>
#include <cstdint>
#include <span>

#include "plan/cpu_layout.h"

namespace vlmc::cpu {

// The running softmax of one query, over the keys from `begin` up to `end` of its sequence.
struct QueryState {
  int64_t begin;
  int64_t end;
  float largest;  // Of the scores so far.
  float total;    // Of exp(score - largest).
};

// Queries of one sequence that share a head of the cache. `begin` and `end` ascend from one to the next.
struct QueryTile {
  std::span<QueryState> states;
  const float* queries;  // [query, head size], already scaled.
  float* scores;         // [query, page tokens], scratch.
  float* sums;           // [query, head size]: the values so far, weighted by exp(score - largest).
};

// Adds one head of a page, whose first token is `first_token` of the sequence. Whatever the page holds outside the
// tile's keys has no effect, and a key outside a query's own adds exactly zero to it.
void AttendToPage(const CacheLayout& layout, const std::byte* keys, const std::byte* values, int64_t first_token,
                  const QueryTile& tile);

}  // namespace vlmc::cpu
