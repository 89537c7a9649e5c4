#include "runtime/cpu/attention_page.h"

#include <algorithm>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/attention_page.cc"
#include "hwy/foreach_target.h"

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
  float* result;
  int64_t rows;
  int64_t depth;
  int64_t columns;
};

// A single vector may be short.
template <int kRows, int kVectors, typename T>
HWY_INLINE void AddPart(const Product<T>& product, int64_t first_row, int64_t first_column) {
  const int64_t count = kVectors == 1 ? product.columns - first_column : kLanes;
  const auto for_each = [](auto visit) {
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
#pragma unroll
      for (int vector = 0; vector < kVectors; ++vector) {
        [[clang::always_inline]] visit(row, vector);
      }
    }
  };
  const int64_t columns = product.columns;
  float* const result = product.result + first_row * columns + first_column;
  const float* const left = product.left + first_row * product.left_stride;
  Floats sums[kRows][kVectors];
  [[clang::always_inline]] for_each(
      [&](int row, int vector) { sums[row][vector] = LoadFloats(result + row * columns + vector * kLanes, count); });
  for (int64_t step = 0; step < product.depth; ++step) {
    Floats right[kVectors];
#pragma unroll
    for (int vector = 0; vector < kVectors; ++vector) {
      right[vector] = LoadFloats(product.right + step * columns + first_column + vector * kLanes, count);
    }
    [[clang::always_inline]] for_each([&](int row, int vector) {
      const Floats x = hn::Set(kFloats, left[row * product.left_stride + step]);
      sums[row][vector] = hn::MulAdd(x, right[vector], sums[row][vector]);
    });
  }
  [[clang::always_inline]] for_each(
      [&](int row, int vector) { StoreFloats(sums[row][vector], result + row * columns + vector * kLanes, count); });
}

// Covers the rows from `row` on with parts of kRows rows, then with smaller ones.
template <int kRows = kMostRows, typename T>
HWY_NOINLINE void AddProduct(const Product<T>& product, int64_t row = 0) {
  for (; row + kRows <= product.rows; row += kRows) {
    int64_t column = 0;
    for (; column + kMostVectors * kLanes <= product.columns; column += kMostVectors * kLanes) {
      AddPart<kRows, kMostVectors>(product, row, column);
    }
    for (; column < product.columns; column += kLanes) AddPart<kRows, 1>(product, row, column);
  }
  if constexpr (kRows > 1) {
    if (row < product.rows) AddProduct<kRows / 2>(product, row);
  }
}

// Turns one query's scores into weights, and rescales its sums if it has a new largest score.
HWY_INLINE void WeighScores(const CacheLayout& layout, int64_t first_token, QueryState& state, float* scores,
                            float* sums) {
  const int64_t tokens = layout.page_tokens;
  const int64_t begin = std::clamp<int64_t>(state.begin - first_token, 0, tokens);
  const int64_t end = std::clamp<int64_t>(state.end - first_token, 0, tokens);
  if (end - begin < tokens) {
    std::fill(scores, scores + begin, -INFINITY);
    std::fill(scores + end, scores + tokens, -INFINITY);
  }

  Floats lanes = hn::Set(kFloats, state.largest);
  for (int64_t token = 0; token < tokens; token += kLanes) {
    lanes = hn::Max(lanes, hn::LoadNOr(lanes, kFloats, scores + token, std::min(kLanes, tokens - token)));
  }
  const Floats largest = hn::MaxOfLanes(kFloats, lanes);
  const Floats shrink = Exponential(hn::Sub(hn::Set(kFloats, state.largest), largest));
  for (int64_t column = 0; column < layout.head_size; column += kLanes) {
    const int64_t count = layout.head_size - column;
    StoreFloats(hn::Mul(LoadFloats(sums + column, count), shrink), sums + column, count);
  }

  Floats total = hn::Zero(kFloats);
  for (int64_t token = 0; token < tokens; token += kLanes) {
    const Floats gap = hn::Sub(LoadFloats(scores + token, tokens - token), largest);
    const Floats weight = Exponential(gap);
    StoreFloats(weight, scores + token, tokens - token);
    total = tokens - token >= kLanes ? hn::Add(total, weight)
                                     : hn::MaskedAddOr(total, hn::FirstN(kFloats, tokens - token), total, weight);
  }
  state.largest = hn::GetLane(largest);
  state.total = state.total * hn::GetLane(shrink) + hn::ReduceSum(kFloats, total);
}

void AttendToPage(const CacheLayout& layout, const std::byte* keys, const std::byte* values, int64_t first_token,
                  const QueryTile& tile) {
  const int64_t rows = std::ssize(tile.states);
  const int64_t tokens = layout.page_tokens;
  const int64_t size = layout.head_size;
  std::fill_n(tile.scores, rows * tokens, 0.0F);
  WithFloatType(layout.type, [&]<typename T>(T) {
    AddProduct(Product<T>{tile.queries, size, reinterpret_cast<const T*>(keys), tile.scores, rows, size, tokens});
  });
  for (int64_t row = 0; row < rows; ++row) {
    WeighScores(layout, first_token, tile.states[row], tile.scores + row * tokens, tile.sums + row * size);
  }
  // A weight of zero would not hide a stale NaN, so values outside the tile's keys are not read.
  const int64_t begin = std::max<int64_t>(tile.states.front().begin - first_token, 0);
  const int64_t end = std::min(tile.states.back().end - first_token, tokens);
  WithFloatType(layout.type, [&]<typename T>(T) {
    const T* const first = reinterpret_cast<const T*>(values) + begin * size;
    AddProduct(Product<T>{tile.scores + begin, tokens, first, tile.sums, rows, end - begin, size});
  });
}

}  // namespace
}  // namespace vlmc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace vlmc::cpu {

HWY_EXPORT(AttendToPage);

void AttendToPage(const CacheLayout& layout, const std::byte* keys, const std::byte* values, int64_t first_token,
                  const QueryTile& tile) {
  HWY_DYNAMIC_DISPATCH(AttendToPage)(layout, keys, values, first_token, tile);
}

}  // namespace vlmc::cpu
#endif
