#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "codegen/weight_source.h"

namespace vlmc::checkpoint {

enum class Scalar : uint8_t { kF32, kF16, kBf16, kI32, kU8, kU4, kF8 };

// Unpacked, so a 4-bit value takes a byte.
int64_t SizeOf(Scalar type);
std::string_view NameOf(Scalar type);

using Shape = std::vector<int64_t>;
// Merges the axes after the second into it.
Shape Flattened(Shape shape);

using RowReader = std::function<void(int64_t first, int64_t count, std::span<std::byte> out)>;

// A tensor as the IR sees it. `read` keeps its file mapped, and does what `WeightSource::ReadRows` describes.
struct Weight {
  std::string key;
  Scalar type;
  Shape shape;
  RowReader read;
};

// The input that belongs in each column, once inputs are sorted by group.
using InputOrder = std::shared_ptr<const std::vector<int32_t>>;

struct Groups {
  int64_t size;
  Weight scales;                // [N, G]
  std::optional<Weight> zeros;  // [N, G]. FP8 has none.
  InputOrder order;             // Null if the inputs need no sorting.
};

// The matrix `up` times `down`.
struct LowRank {
  Weight down;  // [rank, K]
  Weight up;    // [N, rank]
};

// How the input of an FP8 matrix is rounded to FP8.
struct InputRounding {
  bool operator==(const InputRounding&) const = default;

  // Static: the input's divisor for each matrix of a stack. The matrix's own scales include it.
  std::vector<float> scales;
  // Dynamic, if there are no `scales`: the columns that share a scale.
  int64_t group_size = 0;
};

// The matrix of a linear module, or a stack of such matrices.
struct Matrix {
  Weight values;                  // [N, K]: floats, or what `groups` apply to.
  std::optional<Groups> groups;   // Only if quantized.
  std::optional<LowRank> update;  // To be added. Its inputs are not sorted or rounded.
  std::optional<InputRounding> rounding;
};

// Fills `out` with whole rows of a float tensor, from row `first` on.
void ReadFloats(const Weight& weight, int64_t first, std::span<float> out);

// A float tensor in f32.
Weight Widened(const Weight& floats);

// `rows` rows of a matrix, from `offset` on.
Weight RowRange(const Weight& matrix, int64_t offset, int64_t rows);

// `columns` columns of a matrix, from `offset` on.
Weight ColumnRange(const Weight& matrix, int64_t offset, int64_t columns);

Weight OrderWeight(std::string_view module, const InputOrder& order);
Weight VectorWeight(std::string key, std::vector<float> values);

class WeightTable : public WeightSource {
 public:
  void Add(const Weight& weight) { readers_.try_emplace(weight.key, weight.read); }

  void ReadRows(std::string_view key, int64_t first, int64_t count, std::span<std::byte> out) const override {
    readers_.at(key)(first, count, out);
  }

 private:
  absl::flat_hash_map<std::string, RowReader> readers_;
};

}  // namespace vlmc::checkpoint
