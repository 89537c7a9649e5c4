#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/checkpoint/config.h"
#include "compiler/checkpoint/tensor_set.h"
#include "compiler/checkpoint/weight.h"

namespace vlmc::checkpoint {

// A linear module, such as "model.layers.0.mlp.up_proj".
struct Module {
  std::string name;
  int64_t outputs;  // N
  int64_t inputs;   // K
  // Its names in the other saved layouts, by which settings may know it.
  std::vector<std::string> aliases;
  bool in_tower = false;
  std::string tied_to;  // The module whose matrix it shares, unless it has its own.

  std::vector<std::string_view> Names() const;
};

struct GroupScheme {
  static constexpr int64_t kWholeRow = -1;

  int64_t bits = 4;
  int64_t group_size = 128;
  bool symmetric = false;
  bool act_order = false;

  Scalar type() const { return bits == 4 ? Scalar::kU4 : Scalar::kU8; }
  int64_t GroupSizeFor(const Module& module) const {
    return group_size == kWholeRow ? module.inputs : std::min(group_size, module.inputs);
  }
  // "int4, group 128".
  std::string Describe() const;
};

// Reads `group_size`.
absl::StatusOr<int64_t> ReadGroupSize(const Config& settings, int64_t fallback);

// Stably sorts the inputs by the group that the tensor `name` gives each. Null if they are sorted already.
absl::StatusOr<InputOrder> ReadOrder(TensorSet& tensors, const std::string& name, int64_t inputs, int64_t group_size);

// One way of storing quantized matrices. A format is one file, and one line in quantization.cc.
class QuantizedFormat {
 public:
  virtual ~QuantizedFormat() = default;

  // For people: "awq int4, group 128".
  virtual std::string Describe() const = 0;
  // What the settings say of a module: nothing if they leave it in floats. Where tensors exist, `Holds` decides.
  virtual absl::StatusOr<std::optional<GroupScheme>> SchemeOf(const Module& module) const = 0;
  virtual bool Holds(const TensorSet& tensors, const Module& module) const = 0;
  virtual absl::StatusOr<Matrix> Read(TensorSet& tensors, const Module& module) const = 0;
};

absl::StatusOr<std::unique_ptr<QuantizedFormat>> MakeAwq(const Config& settings);
absl::StatusOr<std::unique_ptr<QuantizedFormat>> MakeGptq(const Config& settings);
absl::StatusOr<std::unique_ptr<QuantizedFormat>> MakeCompressedTensors(const Config& settings);

// The format that config.json or quantize_config.json names, or null if there is none.
absl::StatusOr<std::unique_ptr<QuantizedFormat>> ReadQuantization(const std::filesystem::path& folder,
                                                                  const Config& config);

}  // namespace vlmc::checkpoint
