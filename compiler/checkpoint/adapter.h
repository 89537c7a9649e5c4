#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "compiler/checkpoint/name_pattern.h"
#include "compiler/checkpoint/tensor_set.h"

namespace vlmc::checkpoint {

// A LoRA adapter as PEFT saves it. Names are the model's, in any of its saved layouts.
class Adapter {
 public:
  static absl::StatusOr<Adapter> Open(const std::filesystem::path& folder);

  // Whether it replaces or updates the weight of this module.
  bool Changes(std::string_view module) const;
  // A whole tensor that takes the place of the model's.
  absl::StatusOr<std::optional<Weight>> Replacement(std::string_view name, const Shape& shape);
  // `shape` is that of the module's weight.
  absl::StatusOr<std::optional<LowRank>> Update(std::string_view module, const Shape& shape);
  absl::Status CheckAllUsed() const;

 private:
  // A number, and other values of it for the modules that patterns name.
  struct Setting {
    absl::StatusOr<double> For(std::string_view module) const;

    double usual;
    std::vector<std::pair<NamePattern, double>> exceptions;
  };

  explicit Adapter(TensorSet tensors) : tensors_(std::move(tensors)) {}
  const std::string* Find(std::string_view name) const;

  TensorSet tensors_;
  absl::flat_hash_map<std::string, std::string> stored_names_;
  Setting rank_{};
  Setting alpha_{};
  bool rank_stabilized_ = false;
};

}  // namespace vlmc::checkpoint
