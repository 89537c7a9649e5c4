#include "runtime/cpu/attention.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/cpu/fixtures.h"

namespace vlmc::cpu {
namespace {

struct Case {
  CacheLayout layout;
  int64_t query_heads;
  int window;
  int tokens;
};

constexpr std::array kCases = {
    Case{{Type::kBf16, 1, 64, 64}, 7, 0, 70}, Case{{Type::kF32, 2, 80, 64}, 2, 20, 90},
    Case{{Type::kF16, 3, 7, 5}, 6, 0, 23},    Case{{Type::kBf16, 2, 19, 18}, 8, 1, 40},
    Case{{Type::kF32, 1, 1, 1}, 29, 3, 9},    Case{{Type::kF8, 2, 64, 64}, 8, 0, 70},
    Case{{Type::kF8, 3, 19, 7}, 3, 11, 30},
};
constexpr float kScale = 0.3F;

// One sequence, whose pages run backwards through a cache that starts full of NaN.
class Sequence {
 public:
  explicit Sequence(const Case& shape)
      : shape_(shape),
        width_(shape.layout.heads * shape.layout.head_size),
        query_width_(shape.query_heads * shape.layout.head_size),
        queries_(Normal(shape.tokens * query_width_, 1)),
        keys_(Normal(shape.tokens * width_, 2)),
        values_(Normal(shape.tokens * width_, 3)),
        pages_(CeilDiv(shape.tokens, shape.layout.page_tokens)) {
    RoundTo(shape.layout.type, keys_);
    RoundTo(shape.layout.type, values_);
    std::iota(pages_.rbegin(), pages_.rend(), 0);
  }

  // Writes and attends to `chunk` tokens at a time.
  std::vector<float> Run(int chunk, int threads) {
    const CacheLayer cache = EmptyCache();
    const int64_t page_tokens = shape_.layout.page_tokens;
    std::vector<float> result(queries_.size());
    ThreadPool pool(threads);
    for (int first = 0; first < shape_.tokens; first += chunk) {
      const int count = std::min(chunk, shape_.tokens - first);
      for (int token = first; token < first + count; ++token) {
        Write(cache, token, pages_[token / page_tokens] * page_tokens + token % page_tokens);
      }
      const Attention attention = {cache,  shape_.query_heads,           shape_.window, kScale, QueriesFrom(first),
                                   pages_, &result[first * query_width_]};
      const ports::SequenceRow row = {.token_count = count, .context_length = first + count};
      EXPECT_TRUE(attention.Run(count, {&row, 1}, pool).ok());
    }
    return result;
  }

  // With the pages in order.
  std::vector<float> RunSpans(std::span<const Span> spans, int threads) {
    const CacheLayer cache = EmptyCache();
    for (int token = 0; token < shape_.tokens; ++token) Write(cache, token, token);
    std::vector<float> result(queries_.size());
    ThreadPool pool(threads);
    const SpanAttention attention = {cache, kScale, QueriesFrom(0), result.data()};
    EXPECT_TRUE(attention.Run(spans, pool).ok());
    return result;
  }

  void Check(const std::vector<float>& result, int64_t token, int64_t head, Span keys) const {
    const int64_t size = shape_.layout.head_size;
    const int64_t query = token * query_width_ + head * size;
    const int64_t shared = head / (shape_.query_heads / shape_.layout.heads) * size;
    std::vector<double> sums(size);
    double total = 0;
    double score_bound = 0;
    double value_bound = 0;
    for (int64_t key = keys.first; key <= keys.last; ++key) {
      double score = 0;
      double magnitude = 0;
      for (int64_t column = 0; column < size; ++column) {
        const double term = double{kScale} * queries_[query + column] * keys_[key * width_ + shared + column];
        score += term;
        magnitude += std::abs(term);
      }
      score_bound = std::max(score_bound, magnitude);
      total += std::exp(score);
      for (int64_t column = 0; column < size; ++column) {
        const double value = values_[key * width_ + shared + column];
        sums[column] += std::exp(score) * value;
        value_bound = std::max(value_bound, std::abs(value));
      }
    }
    // A score's error is its weight's relative error, above and below the fraction bar. Each key then rounds the two
    // sums, and may rescale them.
    const auto roundoffs = 2 * static_cast<double>(size + 2) * score_bound + 8.0 * (keys.last - keys.first + 1);
    for (int64_t column = 0; column < size; ++column) {
      ASSERT_NEAR(result[query + column], sums[column] / total, roundoffs * kRoundoff * value_bound);
    }
  }

 private:
  CacheLayer EmptyCache() {
    const int64_t page_bytes = 2 * shape_.layout.heads * shape_.layout.HeadBytes();
    memory_.assign(page_bytes * pages_.size(), std::byte{0xFF});
    return {shape_.layout, memory_.data(), page_bytes, std::ssize(pages_)};
  }

  void Write(const CacheLayer& cache, int64_t token, int64_t slot) const {
    cache.WriteKeys(slot, std::span(keys_).subspan(token * width_, width_));
    cache.WriteValues(slot, std::span(values_).subspan(token * width_, width_));
  }

  Matrix QueriesFrom(int64_t token) {
    return {reinterpret_cast<std::byte*>(&queries_[token * query_width_]), Type::kF32, query_width_, query_width_};
  }

  Case shape_;
  int64_t width_;
  int64_t query_width_;
  std::vector<float> queries_;
  std::vector<float> keys_;
  std::vector<float> values_;
  std::vector<int32_t> pages_;
  std::vector<std::byte> memory_;
};

VLMC_ON_EACH_TARGET(AttentionTest);

TEST_P(AttentionTest, MatchesAScalarSoftmax) {
  for (const Case& shape : kCases) {
    Sequence sequence(shape);
    const std::vector<float> result = sequence.Run(shape.tokens, 1);
    for (int token = 0; token < shape.tokens; ++token) {
      const Span keys = {shape.window == 0 ? 0 : std::max(0, token + 1 - shape.window), token};
      for (int64_t head = 0; head < shape.query_heads; ++head) {
        ASSERT_NO_FATAL_FAILURE(sequence.Check(result, token, head, keys))
            << "token " << token << " of " << shape.tokens;
      }
    }
  }
}

TEST_P(AttentionTest, HasTheSameBitsWhateverTheChunksAndThreads) {
  for (const Case& shape : kCases) {
    Sequence sequence(shape);
    const std::vector<float> whole = sequence.Run(shape.tokens, 1);
    EXPECT_EQ(sequence.Run(1, 1), whole);
    EXPECT_EQ(sequence.Run(1, 3), whole);
    EXPECT_EQ(sequence.Run(13, 2), whole);
  }
}

// Whole and partial windows, an image across pages, and then spans that slide.
std::vector<Span> MixedSpans() {
  std::vector<Span> spans;
  for (const int length : {64, 4, 1, 48, 150}) {
    const auto first = static_cast<int32_t>(spans.size());
    spans.insert(spans.end(), length, {first, first + length - 1});
  }
  const int32_t end = static_cast<int32_t>(spans.size()) + 30;
  for (int32_t row = end - 30; row < end; ++row) spans.push_back({row - 9, std::min(row + 2, end - 1)});
  return spans;
}

TEST_P(AttentionTest, MatchesAScalarSoftmaxInSpansWhateverTheThreads) {
  const std::vector<Span> spans = MixedSpans();
  const auto rows = static_cast<int>(spans.size());
  for (const CacheLayout layout :
       {CacheLayout{Type::kBf16, 2, 64, 64}, {Type::kF32, 1, 72, 64}, {Type::kF16, 2, 80, 64}, {Type::kF32, 3, 7, 5}}) {
    Sequence sequence({.layout = layout, .query_heads = layout.heads, .tokens = rows});
    const std::vector<float> result = sequence.RunSpans(spans, 1);
    EXPECT_EQ(sequence.RunSpans(spans, 3), result);
    for (int64_t index = 0; index < rows * layout.heads; ++index) {
      const int64_t row = index % rows;
      ASSERT_NO_FATAL_FAILURE(sequence.Check(result, row, index / rows, spans[row])) << "row " << row;
    }
  }
}

TEST(AttentionInputTest, RefusesSpansThatFallOrLieOutside) {
  const SpanAttention attention = {.cache = {.layout = {Type::kF32, 1, 4, 4}, .pages = 1}};
  ThreadPool pool(1);
  for (const Span second : {Span{0, 2}, {1, 1}, {3, 2}, {1, 4}}) {
    const std::vector<Span> spans = {{1, 2}, second, {3, 3}, {3, 3}, {3, 3}};
    EXPECT_THAT(attention.Run(spans, pool).message(), testing::HasSubstr("the span of row 1 is"));
  }
}

TEST(AttentionInputTest, RefusesASequenceOutsideTheJobOrTheCache) {
  const std::vector<int32_t> pages = {0, 2};
  const Attention attention = {
      .cache = {.layout = {Type::kF32, 1, 4, 4}, .pages = 2}, .query_heads = 1, .pages = pages};
  ThreadPool pool(1);
  for (const ports::SequenceRow row : {ports::SequenceRow{1, 2, 2, 0}, {0, 2, 1, 0}, {0, 1, 5, 0}, {0, 1, 1, 2}}) {
    EXPECT_THAT(attention.Run(2, {&row, 1}, pool).message(), testing::HasSubstr("sequence 0 lies outside"));
  }
}

}  // namespace
}  // namespace vlmc::cpu
