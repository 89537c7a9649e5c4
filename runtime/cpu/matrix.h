#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "plan/cpu_layout.h"
#include "runtime/cpu/vector_math.h"

namespace vlmc::cpu {

// Rows of any float type, FP8 or bytes, perhaps inside a wider matrix. Kernels see them as f32.
struct Matrix {
  std::byte* data;
  Type type;
  int64_t columns;
  int64_t stride;  // In elements.

  std::byte* At(int64_t row, int64_t column = 0) const { return data + (row * stride + column) * BytesOf(type); }

  // The row itself if it is f32, and else a copy in `storage`.
  std::span<const float> Row(int64_t row, std::vector<float>& storage) const {
    if (type == Type::kF32) return {reinterpret_cast<const float*>(At(row)), static_cast<size_t>(columns)};
    storage.resize(columns);
    ToFloats(type, At(row), storage);
    return storage;
  }
};

}  // namespace vlmc::cpu
