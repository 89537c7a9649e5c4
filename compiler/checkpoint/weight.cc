#include "compiler/checkpoint/weight.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "hwy/base.h"

namespace vlmc::checkpoint {

int64_t SizeOf(Scalar type) {
  constexpr std::array<int64_t, 7> kSizes = {4, 2, 2, 4, 1, 1, 1};
  return kSizes[static_cast<int>(type)];
}

std::string_view NameOf(Scalar type) {
  constexpr std::array<std::string_view, 7> kNames = {"f32", "f16", "bf16", "i32", "ui8", "ui4", "fp8"};
  return kNames[static_cast<int>(type)];
}

Shape Flattened(Shape shape) {
  for (; shape.size() > 2; shape.pop_back()) shape[1] *= shape.back();
  return shape;
}

void ReadFloats(const Weight& weight, int64_t first, std::span<float> out) {
  const int64_t rows = std::ssize(out) / weight.shape.back();
  if (weight.type == Scalar::kF32) return weight.read(first, rows, std::as_writable_bytes(out));
  const auto widen = [&]<typename T>(T) {
    const auto stored = std::make_unique_for_overwrite<T[]>(out.size());
    weight.read(first, rows, std::as_writable_bytes(std::span(stored.get(), out.size())));
    std::transform(&stored[0], &stored[0] + out.size(), out.begin(),
                   [](T value) { return hwy::ConvertScalarTo<float>(value); });
  };
  weight.type == Scalar::kF16 ? widen(hwy::float16_t()) : widen(hwy::bfloat16_t());
}

Weight Widened(const Weight& floats) {
  return {floats.key, Scalar::kF32, floats.shape, [floats](int64_t first, int64_t count, std::span<std::byte> out) {
            std::vector<float> values(count * floats.shape.back());
            ReadFloats(floats, first, values);
            std::ranges::copy(std::as_bytes(std::span(values)), out.begin());
          }};
}

Weight RowRange(const Weight& matrix, int64_t offset, int64_t rows) {
  if (rows == matrix.shape.front()) return matrix;
  return {absl::StrCat(matrix.key, "[", offset, ":", offset + rows, ", :]"),
          matrix.type,
          {rows, matrix.shape.back()},
          [read = matrix.read, offset](int64_t first, int64_t count, std::span<std::byte> out) {
            read(offset + first, count, out);
          }};
}

Weight ColumnRange(const Weight& matrix, int64_t offset, int64_t columns) {
  if (columns == matrix.shape.back()) return matrix;
  return {absl::StrCat(matrix.key, "[", offset, ":", offset + columns, "]"),
          matrix.type,
          {matrix.shape.front(), columns},
          [=](int64_t first, int64_t count, std::span<std::byte> out) {
            const int64_t size = SizeOf(matrix.type);
            std::vector<std::byte> whole(matrix.shape.back() * size);
            for (int64_t row = 0; row < count; ++row) {
              matrix.read(first + row, 1, whole);
              std::memcpy(&out[row * columns * size], &whole[offset * size], columns * size);
            }
          }};
}

Weight OrderWeight(std::string_view module, const InputOrder& order) {
  return {absl::StrCat(module, ".order"),
          Scalar::kI32,
          {std::ssize(*order)},
          [order](int64_t, int64_t count, std::span<std::byte> out) {
            std::memcpy(out.data(), order->data(), count * order->size() * sizeof(int32_t));
          }};
}

Weight VectorWeight(std::string key, std::vector<float> values) {
  const Shape shape = {std::ssize(values)};
  return {std::move(key), Scalar::kF32, shape,
          [values = std::move(values)](int64_t, int64_t count, std::span<std::byte> out) {
            std::memcpy(out.data(), values.data(), count * values.size() * sizeof(float));
          }};
}

}  // namespace vlmc::checkpoint
