#include "runtime/cpu/attention_page.h"

#include <algorithm>
#include <cmath>
#include <vector>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/attention_page.cc"
#include "hwy/foreach_target.h"

#include "hwy/cache_control.h"
#include "runtime/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace vlmc::cpu::HWY_NAMESPACE {
namespace {

constexpr int kMostRows = 6;
constexpr int kMostVectors = kHas32Registers ? 4 : 2;

// result[rows, columns] += left[rows, depth] * right[depth, columns]. `right` and `result` are dense.
template <typename T>
struct Product {
  const float* left;
  int64_t left_stride;
  const T* right;
  const T* next_right;  // Of the next product. Pages are too short and scattered for the hardware to prefetch.
  float* result;
  int64_t rows;
  int64_t depth;
  int64_t columns;
};

// A single vector may be short.
template <int kRows, int kVectors, typename T>
HWY_INLINE HWY_FLATTEN void AddPart(const Product<T>& product, int64_t first_row, int64_t first_column) {
  const int64_t count = kVectors == 1 ? product.columns - first_column : kLanes;
  const auto for_each = [](auto visit) {
#pragma GCC unroll 16
    for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 16
      for (int vector = 0; vector < kVectors; ++vector) {
        visit(row, vector);
      }
    }
  };
  const int64_t columns = product.columns;
  float* const result = product.result + first_row * columns + first_column;
  const float* const left = product.left + first_row * product.left_stride;
  Floats sums[kRows][kVectors];
  for_each(
      [&](int row, int vector) { sums[row][vector] = LoadFloats(result + row * columns + vector * kLanes, count); });
  for (int64_t step = 0; step < product.depth; ++step) {
    Floats right[kVectors];
#pragma GCC unroll 16
    for (int vector = 0; vector < kVectors; ++vector) {
      const int64_t offset = step * columns + first_column + vector * kLanes;
      right[vector] = LoadFloats(product.right + offset, count);
      if (vector * kLanes * sizeof(T) % kCacheLineBytes == 0) hwy::Prefetch(product.next_right + offset);
    }
    for_each([&](int row, int vector) {
      const Floats x = hn::Set(kFloats, left[row * product.left_stride + step]);
      sums[row][vector] = hn::MulAdd(x, right[vector], sums[row][vector]);
    });
  }
  for_each(
      [&](int row, int vector) { StoreFloats(sums[row][vector], result + row * columns + vector * kLanes, count); });
}

// Covers the rows from `row` on with parts of kRows rows, then with smaller ones.
template <typename T, int kRows = kMostRows>
HWY_NOINLINE void AddProduct(const Product<T>& product, int64_t row = 0) {
  for (; row + kRows <= product.rows; row += kRows) {
    int64_t column = 0;
    for (; column + kMostVectors * kLanes <= product.columns; column += kMostVectors * kLanes) {
      AddPart<kRows, kMostVectors>(product, row, column);
    }
    for (; column < product.columns; column += kLanes) AddPart<kRows, 1>(product, row, column);
  }
  if constexpr (kRows > 1) {
    if (row < product.rows) AddProduct<T, kRows / 2>(product, row);
  }
}

// FP8 is dear to widen, so where many rows meet it that is done once.
template <typename T>
void Multiply(const Product<T>& product) {
  if (sizeof(T) > 1 || product.rows <= kMostRows * 2) return AddProduct(product);
  thread_local std::vector<float> storage;
  storage.resize(std::max<size_t>(storage.size(), product.depth * product.columns));
  float* const wide = storage.data();
  ForVectors(product.depth * product.columns, [&](int64_t index, int64_t count) {
    StoreFloats(LoadFloats(product.right + index, count), wide + index, count);
    if (index % kCacheLineBytes == 0) hwy::Prefetch(product.next_right + index);
  });
  AddProduct<float>({.left = product.left,
                     .left_stride = product.left_stride,
                     .right = wide,
                     .next_right = wide,
                     .result = product.result,
                     .rows = product.rows,
                     .depth = product.depth,
                     .columns = product.columns});
}

// Hides the keys that are not the query's own, and returns its largest score so far.
HWY_INLINE float MaskScores(const QueryState& state, int64_t first_token, int64_t tokens, float* scores) {
  const int64_t begin = std::clamp<int64_t>(state.begin - first_token, 0, tokens);
  const int64_t end = std::clamp<int64_t>(state.end - first_token, 0, tokens);
  if (end - begin < tokens) {
    std::fill(scores, scores + begin, -INFINITY);
    std::fill(scores + end, scores + tokens, -INFINITY);
  }
  Floats largest = hn::Set(kFloats, state.largest);
  ForVectors(tokens, [&](int64_t token, int64_t count) {
    largest = hn::MaskedMaxOr(largest, hn::FirstN(kFloats, count), largest, LoadFloats(scores + token, count));
  });
  return hn::ReduceMax(kFloats, largest);
}

// Turns scores into weights. The queries go through each stage together, so their latencies overlap.
HWY_INLINE void WeighScores(const CacheLayout& layout, int64_t first_token, const QueryTile& tile) {
  const int64_t tokens = layout.page_tokens;
  float shrink[kMostTileQueries];
  for (size_t query = 0; query < tile.states.size(); ++query) {
    QueryState& state = tile.states[query];
    const float largest = MaskScores(state, first_token, tokens, tile.scores + query * tokens);
    shrink[query] = state.largest - largest;
    state.largest = largest;
  }
  ForVectors(tile.states.size(), [&](int64_t query, int64_t count) {
    StoreFloats(Exponential(LoadFloats(shrink + query, count)), shrink + query, count);
  });
  for (size_t query = 0; query < tile.states.size(); ++query) {
    QueryState& state = tile.states[query];
    float* const scores = tile.scores + query * tokens;
    float* const sums = tile.sums + query * layout.head_size;
    const Floats largest = hn::Set(kFloats, state.largest);
    const Floats factor = hn::Set(kFloats, shrink[query]);
    Floats total = hn::Zero(kFloats);
    ForVectors(tokens, [&](int64_t token, int64_t count) {
      const Floats weight = Exponential(hn::Sub(LoadFloats(scores + token, count), largest));
      StoreFloats(weight, scores + token, count);
      total = hn::MaskedAddOr(total, hn::FirstN(kFloats, count), total, weight);
    });
    state.total = state.total * shrink[query] + hn::ReduceSum(kFloats, total);
    ForVectors(layout.head_size, [&](int64_t column, int64_t count) {
      StoreFloats(hn::Mul(LoadFloats(sums + column, count), factor), sums + column, count);
    });
  }
}

void AttendToPage(const CacheLayout& layout, const PageHead& page, const QueryTile& tile) {
  const int64_t rows = std::ssize(tile.states);
  const int64_t tokens = layout.page_tokens;
  const int64_t size = layout.head_size;
  std::fill_n(tile.scores, rows * tokens, 0.0F);
  WithFloatOrFp8Type(layout.type, [&]<typename T>(T) {
    Multiply<T>({.left = tile.queries,
                 .left_stride = size,
                 .right = reinterpret_cast<const T*>(page.keys),
                 .next_right = reinterpret_cast<const T*>(page.values),
                 .result = tile.scores,
                 .rows = rows,
                 .depth = size,
                 .columns = tokens});
  });
  WeighScores(layout, page.first_token, tile);
  // A weight of zero would not hide a stale NaN, so values outside the tile's keys are not read.
  const int64_t begin = std::max<int64_t>(tile.states.front().begin - page.first_token, 0);
  const int64_t end = std::min(tile.states.back().end - page.first_token, tokens);
  WithFloatOrFp8Type(layout.type, [&]<typename T>(T) {
    Multiply<T>({.left = tile.scores + begin,
                 .left_stride = tokens,
                 .right = reinterpret_cast<const T*>(page.values) + begin * size,
                 .next_right = reinterpret_cast<const T*>(page.next_keys),
                 .result = tile.sums,
                 .rows = rows,
                 .depth = end - begin,
                 .columns = size});
  });
}

}  // namespace
}  // namespace vlmc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace vlmc::cpu {

HWY_EXPORT(AttendToPage);

void AttendToPage(const CacheLayout& layout, const PageHead& page, const QueryTile& tile) {
  HWY_DYNAMIC_DISPATCH(AttendToPage)(layout, page, tile);
}

}  // namespace vlmc::cpu
#endif
