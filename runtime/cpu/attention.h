#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "plan/cpu_layout.h"
#include "plan/ports.h"
#include "runtime/cpu/matrix.h"
#include "runtime/cpu/thread_pool.h"

namespace vlmc::cpu {

// One layer of every page.
struct CacheLayer {
  CacheLayout layout;
  std::byte* data;  // In page 0.
  int64_t page_bytes;
  int64_t pages;

  // Each stores one token's row, for a slot that exists.
  void WriteKeys(int64_t slot, std::span<const float> row) const;
  void WriteValues(int64_t slot, std::span<const float> row) const;
};

// `vlm.attention`, in f32. A query adds its pages in order, so its result has the same bits whatever the batch, the
// chunking and the threads.
struct Attention {
  CacheLayer cache;
  int64_t query_heads;
  int64_t window;
  float scale;
  Matrix queries;
  std::span<const int32_t> pages;
  float* result;

  // Refuses sequences that lie outside the batch's `rows`, `pages` or the cache.
  absl::Status Run(int64_t rows, std::span<const ports::SequenceRow> sequences, ThreadPool& pool) const;
};

// The slots whose keys a query weighs, both included.
struct Span {
  int32_t first;
  int32_t last;
};

// `vlm.span_attention`. A query adds its pages in order, so its bits do not depend on the threads.
struct SpanAttention {
  CacheLayer cache;
  float scale;
  Matrix queries;
  float* result;

  // Takes a span for each row, and refuses those that fall or that lie outside the rows or the cache.
  absl::Status Run(std::span<const Span> spans, ThreadPool& pool) const;
};

}  // namespace vlmc::cpu
