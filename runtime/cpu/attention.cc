#include "runtime/cpu/attention.h"

#include <algorithm>
#include <array>
#include <functional>
#include <limits>
#include <memory>
#include <vector>

#include "runtime/cpu/attention_page.h"
#include "support/status.h"
#include "support/strided_copy.h"

namespace vlmc::cpu {
namespace {

// A range of the queries that read one head of the cache, counted by token and then by query head.
struct Task {
  const ports::SequenceRow* sequence;
  int64_t head;
  int64_t begin;
  int64_t end;
};

bool Fits(const Attention& attention, int64_t rows, const ports::SequenceRow& sequence) {
  const int64_t pages = CeilDiv(sequence.context_length, attention.cache.layout.page_tokens);
  if (sequence.first_token < 0 || sequence.token_count < 1 || sequence.token_count > rows - sequence.first_token ||
      sequence.context_length < sequence.token_count || sequence.first_page < 0 ||
      pages > std::ssize(attention.pages) - sequence.first_page) {
    return false;
  }
  return std::ranges::all_of(attention.pages.subspan(sequence.first_page, pages),
                             [&](int32_t page) { return page >= 0 && page < attention.cache.pages; });
}

// Where a query is, and its keys.
struct Query {
  int64_t row;
  int64_t column;
  int64_t begin;
  int64_t end;
};

// Runs `count` queries against one head of the cache. `page_of` turns an index among their keys' pages into a page.
template <typename Op, typename QueryAt, typename PageOf>
void AttendTile(const Op& attention, int64_t head, int64_t count, QueryAt query_at, PageOf page_of) {
  const CacheLayout& layout = attention.cache.layout;
  const int64_t size = layout.head_size;

  thread_local std::vector<float> storage;
  constexpr int64_t kAlignment = 64;
  storage.assign(count * (2 * size + layout.page_tokens) + kAlignment, 0);
  void* start = storage.data();
  size_t room = std::span(storage).size_bytes();
  auto* const queries = static_cast<float*>(std::align(kAlignment, sizeof(float), start, room));
  float* const sums = queries + count * size;
  std::array<QueryState, kMostTileQueries> states;
  for (int64_t index = 0; index < count; ++index) {
    const Query query = query_at(index);
    const std::span<float> values(queries + index * size, size);
    ToFloats(attention.queries.type, attention.queries.At(query.row, query.column), values);
    Scale(values, attention.scale, values.data());
    states[index] = {
        .begin = query.begin, .end = query.end, .largest = std::numeric_limits<float>::lowest(), .total = 0};
  }

  const QueryTile tile = {
      .states = std::span(states).first(count), .queries = queries, .scores = sums + count * size, .sums = sums};
  const int64_t end_page = CeilDiv(tile.states.back().end, layout.page_tokens);
  const auto page_at = [&](int64_t index) {
    return attention.cache.data + page_of(index) * attention.cache.page_bytes;
  };
  for (int64_t index = tile.states.front().begin / layout.page_tokens; index < end_page; ++index) {
    const PageHead page = {.first_token = index * layout.page_tokens,
                           .keys = page_at(index) + layout.KeysOffset(head),
                           .values = page_at(index) + layout.ValuesOffset(head),
                           .next_keys = page_at(std::min(index + 1, end_page - 1)) + layout.KeysOffset(head)};
    AttendToPage(layout, page, tile);
  }

  for (int64_t index = 0; index < count; ++index) {
    const Query query = query_at(index);
    Scale(std::span(sums + index * size, size), 1 / states[index].total,
          attention.result + query.row * attention.queries.columns + query.column);
  }
}

void Attend(const Attention& attention, const Task& task) {
  const ports::SequenceRow& sequence = *task.sequence;
  const int64_t group = attention.query_heads / attention.cache.layout.heads;
  const auto query_at = [&](int64_t index) {
    const int64_t token = (task.begin + index) / group;
    const int64_t end = sequence.context_length - sequence.token_count + token + 1;
    return Query{.row = sequence.first_token + token,
                 .column = (task.head * group + (task.begin + index) % group) * attention.cache.layout.head_size,
                 .begin = attention.window == 0 ? 0 : std::max<int64_t>(0, end - attention.window),
                 .end = end};
  };
  AttendTile(attention, task.head, task.end - task.begin, query_at,
             [&](int64_t index) { return attention.pages[sequence.first_page + index]; });
}

}  // namespace

void CacheLayer::WriteKeys(int64_t slot, std::span<const float> row) const {
  thread_local std::vector<std::byte> rounded;
  const int64_t bytes = BytesOf(layout.type);
  rounded.resize(row.size() * bytes);
  FromFloats(row, layout.type, rounded.data());
  std::byte* const page = data + slot / layout.page_tokens * page_bytes;
  std::byte* const first = page + layout.KeysOffset(0) + slot % layout.page_tokens * bytes;
  CopyStrided(bytes, std::ssize(row), rounded.data(), 1, first, layout.page_tokens);
}

void CacheLayer::WriteValues(int64_t slot, std::span<const float> row) const {
  std::byte* const page = data + slot / layout.page_tokens * page_bytes;
  const int64_t offset = slot % layout.page_tokens * layout.head_size * BytesOf(layout.type);
  for (int64_t head = 0; head < layout.heads; ++head) {
    FromFloats(row.subspan(head * layout.head_size, layout.head_size), layout.type,
               page + layout.ValuesOffset(head) + offset);
  }
}

absl::Status Attention::Run(int64_t rows, std::span<const ports::SequenceRow> sequences, ThreadPool& pool) const {
  const int64_t group = query_heads / cache.layout.heads;
  // A lone token splits its heads among the threads.
  const int64_t tile_queries = std::clamp<int64_t>(CeilDiv(rows * query_heads, pool.threads()), 1, kMostTileQueries);
  std::vector<Task> tasks;
  for (const ports::SequenceRow& sequence : sequences) {
    if (!Fits(*this, rows, sequence)) {
      return Invalid("sequence ", &sequence - sequences.data(), " lies outside the job's tokens or the cache's pages");
    }
    for (int64_t head = 0; head < cache.layout.heads; ++head) {
      // The latest queries have the most keys, so they start first.
      for (int64_t end = sequence.token_count * group; end > 0; end -= tile_queries) {
        tasks.push_back({&sequence, head, std::max<int64_t>(0, end - tile_queries), end});
      }
    }
  }
  pool.Run(std::ssize(tasks), [&](int64_t index) { Attend(*this, tasks[index]); });
  return absl::OkStatus();
}

absl::Status SpanAttention::Run(std::span<const Span> spans, ThreadPool& pool) const {
  const int64_t rows = std::ssize(spans);
  const int64_t slots = std::min(rows, cache.pages * cache.layout.page_tokens);
  // A tile ends with its window or image, so that it reads no other's keys.
  std::vector<int64_t> starts;
  Span above = {.first = 0, .last = -1};
  for (int64_t row = 0; row < rows; above = spans[row++]) {
    const auto [first, last] = spans[row];
    if (first < above.first || last < std::max(first, above.last) || last >= slots) {
      return Invalid("the span of row ", row, " is ", first, " to ", last, "; spans must ascend, within ", slots,
                     " slots");
    }
    if (first > above.last || row - starts.back() == kMostTileQueries) starts.push_back(row);
  }
  const int64_t tiles = std::ssize(starts);
  starts.push_back(rows);

  // Neighbouring tasks share a head, whose keys and values then stay in the second-level cache.
  pool.Run(cache.layout.heads * tiles, [&](int64_t task) {
    const int64_t head = task / tiles;
    const int64_t first_row = starts[task % tiles];
    const auto query_at = [&](int64_t index) {
      const Span span = spans[first_row + index];
      return Query{
          .row = first_row + index, .column = head * cache.layout.head_size, .begin = span.first, .end = span.last + 1};
    };
    AttendTile(*this, head, starts[task % tiles + 1] - first_row, query_at, std::identity());
  });
  return absl::OkStatus();
}

}  // namespace vlmc::cpu
