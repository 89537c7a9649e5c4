#pragma once

// The Highway kernel behind attention.h.

#include <cstddef>
#include <cstdint>
#include <span>

#include "plan/cpu_layout.h"

namespace vlmc::cpu {

// So many queries share each page while it is in the first-level cache.
inline constexpr int64_t kMostTileQueries = 24;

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

// One head of a page.
struct PageHead {
  int64_t first_token;  // In the sequence.
  const std::byte* keys;
  const std::byte* values;
  const std::byte* next_keys;  // To prefetch.
};

// Whatever the page holds outside the tile's keys has no effect, and a key outside a query's own adds exactly zero.
void AttendToPage(const CacheLayout& layout, const PageHead& page, const QueryTile& tile);

}  // namespace vlmc::cpu
