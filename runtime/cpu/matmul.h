#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "plan/cpu_layout.h"
#include "runtime/cpu/matrix.h"
#include "runtime/cpu/routing.h"
#include "runtime/cpu/thread_pool.h"

namespace vlmc::cpu {

struct Weight {
  WeightLayout layout;
  const std::byte* data;

  // Dequantizes one row.
  void ReadRow(int64_t row, float* result) const;
};

// `vlm.matmul`. A row's result has the same bits whatever the other rows and the threads.
struct Matmul {
  Weight weight;
  Rounding rounding;
  Matrix input;
  std::byte* scratch;  // ScratchRowBytes for each row.
  float* result;
  Experts experts = {};  // In range. The weight's data then holds a matrix for each.

  void Run(int64_t rows, ThreadPool& pool) const;
};

}  // namespace vlmc::cpu
