#include "runtime/cpu/routing.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>
#include <span>
#include <vector>

namespace vlmc::cpu {
namespace {

constexpr int64_t kTaskLogits = 4 << 10;

void Choose(std::span<const float> logits, std::span<int32_t> chosen) {
  const auto ranks_above = [logits](int32_t left, int32_t right) {
    if (std::isnan(logits[left]) != std::isnan(logits[right])) return std::isnan(logits[left]);
    return std::islessgreater(logits[left], logits[right]) ? logits[left] > logits[right] : left < right;
  };
  std::ranges::partial_sort_copy(std::views::iota(0, static_cast<int32_t>(logits.size())), chosen, ranks_above);
}

void Weigh(std::span<const float> logits, std::span<const int32_t> chosen, bool renormalize, float* weights) {
  thread_local std::vector<float> exponentials;
  exponentials.resize(logits.size());
  double total = SoftmaxWeights(logits, logits[chosen.front()], 1, exponentials.data());
  if (renormalize) {
    total = 0;
    for (const int32_t expert : chosen) total += exponentials[expert];
  }
  for (const int32_t expert : chosen) *weights++ = static_cast<float>(exponentials[expert] / total);
}

}  // namespace

std::vector<RowRange> Experts::Runs(int64_t rows) const {
  std::vector<RowRange> runs;
  for (int64_t row = 0; row < rows; ++row) {
    if (row == 0 || Of(row) != Of(row - 1)) runs.push_back({row, row});
    ++runs.back().end;
  }
  return runs;
}

void Route::Run(int64_t token_count, ThreadPool& pool) const {
  std::vector<int32_t> chosen(token_count * choices);
  pool.RunRanges(token_count, CeilDiv(kTaskLogits, logits.columns), [&](int64_t begin, int64_t end) {
    std::vector<float> storage;
    for (int64_t token = begin; token < end; ++token) {
      const std::span<const float> values = logits.Row(token, storage);
      const std::span<int32_t> own = std::span(chosen).subspan(token * choices, choices);
      Choose(values, own);
      Weigh(values, own, renormalize, weights + token * choices);
    }
  });

  // A counting sort.
  std::vector<int32_t> next_row(logits.columns);
  for (const int32_t expert : chosen) ++next_row[expert];
  std::exclusive_scan(next_row.begin(), next_row.end(), next_row.begin(), 0);
  for (const auto [choice, expert] : std::views::enumerate(chosen)) {
    const int32_t row = next_row[expert]++;
    rows[choice] = row;
    tokens[row] = static_cast<int32_t>(choice / choices);
    experts[row] = expert;
  }
}

}  // namespace vlmc::cpu
