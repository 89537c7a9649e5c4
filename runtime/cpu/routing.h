#pragma once

#include <cstdint>
#include <vector>

#include "runtime/cpu/matrix.h"
#include "runtime/cpu/thread_pool.h"

namespace vlmc::cpu {

struct RowRange {
  int64_t begin;
  int64_t end;
};

// The expert of each row. An op without experts has one, which all rows take.
struct Experts {
  const int32_t* of_row = nullptr;
  int64_t count = 1;

  int64_t Of(int64_t row) const { return of_row == nullptr ? 0 : of_row[row]; }
  // The ranges of neighbouring rows that share an expert.
  std::vector<RowRange> Runs(int64_t rows) const;
};

// `vlm.route`. An expert's rows are in the order of their tokens. A NaN ranks highest, so that it reaches the weights.
struct Route {
  int64_t choices;  // Of each token.
  bool renormalize;
  Matrix logits;
  int32_t* tokens;
  int32_t* experts;
  int32_t* rows;
  float* weights;

  void Run(int64_t token_count, ThreadPool& pool) const;
};

}  // namespace vlmc::cpu
