#pragma once

#include <cstdint>
#include <cstring>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/checkpoint/checkpoint.h"
#include "gmock/gmock.h"
#include "tests/folder.h"

namespace vlmc::checkpoint {

struct RawTensor {
  std::string dtype;
  Shape shape;
  std::string bytes;
};
using RawTensors = std::map<std::string, RawTensor>;

template <typename T>
RawTensor Raw(std::string dtype, Shape shape, const std::vector<T>& values) {
  return {
      std::move(dtype), std::move(shape), {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)}};
}
RawTensor Words(Shape shape, const std::vector<uint32_t>& words);
// An F16 tensor in which every value is 0.5.
RawTensor Halves(const Shape& shape);

RawTensor Singles(Shape shape, const std::vector<float>& values);
RawTensor Fp8Ones(const Shape& shape);

// The length of `header`, then it and `data`.
std::string Framed(std::string_view header, std::string_view data);
// The data starts at an odd offset.
std::string Safetensors(const RawTensors& tensors);

// Writes and loads a config.json. `settings` are the members of its quantization_config.
Config Settings(const Folder& folder, std::string_view settings);
// Reads the module "m", which must use all the tensors.
absl::StatusOr<Matrix> Read(std::string_view settings, const RawTensors& tensors, int64_t outputs, int64_t inputs);

template <typename T = uint8_t>
std::vector<T> Rows(const Weight& weight, int64_t first, int64_t count) {
  std::vector<T> values(count * weight.shape.back());
  weight.read(first, count, std::as_writable_bytes(std::span(values)));
  return values;
}

template <typename T = uint8_t>
std::vector<T> AllRows(const Weight& weight) {
  return Rows<T>(weight, 0, weight.shape.size() == 1 ? 1 : weight.shape[0]);
}

// The weights that a quantized matrix stands for, row-major.
std::vector<float> Dequantized(const Matrix& matrix);

template <typename T>
std::string ErrorOf(const absl::StatusOr<T>& result) {
  return result.ok() ? "no error" : std::string(result.status().message());
}

}  // namespace vlmc::checkpoint
