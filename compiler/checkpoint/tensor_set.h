#pragma once

#include <filesystem>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "compiler/checkpoint/safetensors.h"

namespace vlmc::checkpoint {

// A stored tensor whose type, shape and length are as its user expects.
struct Tensor {
  std::string name;
  Scalar type;
  Shape shape;
  Bytes data;  // Not aligned.
  std::shared_ptr<const MappedFile> mapping;
};

// A tensor of floats or FP8 as it is, with the axes after the second merged.
Weight AsStored(const Tensor& tensor);

// A checkpoint's tensors, with a record of those that the model took.
class TensorSet {
 public:
  TensorSet(std::filesystem::path folder, TensorMap tensors)
      : folder_(std::move(folder)), tensors_(std::move(tensors)) {}

  bool Has(std::string_view name) const { return tensors_.contains(name); }
  bool HasWords(std::string_view name) const;
  bool HasShape(std::string_view name, const Shape& shape) const;
  bool HasOneValue(std::string_view name) const;
  bool HasPrefix(std::string_view prefix) const;
  // Looks at every name.
  bool HasSuffix(std::string_view suffix) const;
  // `stem` with the first of `endings` that makes the name of a tensor, or else with the first.
  std::string Spelling(std::string_view stem, std::initializer_list<std::string_view> endings) const;

  absl::StatusOr<Tensor> TakeFloats(const std::string& name, const Shape& shape);
  // Floats whose stored shape may differ from `shape` in axes of 1, on which quantizers do not agree.
  absl::StatusOr<Tensor> TakeScales(const std::string& name, const Shape& shape);
  absl::StatusOr<Tensor> TakeWords(const std::string& name, const Shape& shape);
  absl::StatusOr<Tensor> TakeSignedBytes(const std::string& name, const Shape& shape);
  absl::StatusOr<Tensor> TakeFp8(const std::string& name, const Shape& shape);
  // Counts the tensor as taken, if there is one.
  void Ignore(const std::string& name) {
    if (Has(name)) taken_.insert(name);
  }

  // An error, which ends with `question`, if a tensor that could change the result was not taken.
  absl::Status CheckAllTaken(std::string_view question = "are both from one revision?") const;

  // "FILE: NAME `problem`".
  absl::Status Refuse(std::string_view name, std::string_view problem) const;

 private:
  absl::StatusOr<Tensor> Take(const std::string& name, const Shape& shape,
                              std::initializer_list<std::string_view> dtypes);

  std::filesystem::path folder_;
  TensorMap tensors_;
  absl::flat_hash_set<std::string> taken_;
};

}  // namespace vlmc::checkpoint
