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

enum class Projection : uint8_t { kGate, kUp, kDown };

// Where a module stands among the experts of its layer.
struct Expert {
  std::string parent;  // "model.layers.0.mlp.experts"
  Projection projection;
  int64_t count;
  int64_t index = 0;
};

// A linear module, such as "model.layers.0.mlp.up_proj".
struct Module {
  std::string name;
  int64_t outputs;  // N
  int64_t inputs;   // K
  // Its names in the other saved layouts, by which settings may know it.
  std::vector<std::string> aliases;
  // Unless its stored tensors are quantized. Released checkpoints leave towers and routers so.
  bool stays_in_floats = false;
  std::string tied_to;  // The module whose matrix it shares, unless it has its own.
  std::optional<Expert> expert;

  std::vector<std::string_view> Names() const;
};

// How the inputs of an FP8 matrix are scaled as they are rounded to FP8.
enum class Inputs : uint8_t { kUnrounded, kStatic, kByToken, kByGroup };

// The length of a group or block along an axis of `extent`. A negative `size` stands for all of it.
constexpr int64_t PartOf(int64_t extent, int64_t size) { return size < 0 ? extent : std::min(size, extent); }

struct GroupScheme {
  static constexpr int64_t kWholeAxis = -1;

  int64_t bits = 4;
  int64_t group_size = 128;
  int64_t block_rows = 1;  // The outputs that share their stored scales.
  bool symmetric = false;
  bool act_order = false;
  bool fp8 = false;
  Inputs inputs = Inputs::kUnrounded;

  Scalar type() const { return fp8 ? Scalar::kF8 : bits == 4 ? Scalar::kU4 : Scalar::kU8; }
  int64_t GroupSizeFor(const Module& module) const { return PartOf(module.inputs, group_size); }
  // "int4, group 128".
  std::string Describe() const;
};

inline constexpr GroupScheme kFp8ByChannel = {
    .bits = 8, .group_size = GroupScheme::kWholeAxis, .symmetric = true, .fp8 = true, .inputs = Inputs::kByToken};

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
absl::StatusOr<std::unique_ptr<QuantizedFormat>> MakeFp8(const Config& settings);
// Null if the settings quantize only the KV cache.
absl::StatusOr<std::unique_ptr<QuantizedFormat>> MakeCompressedTensors(const Config& settings);

struct Quantization {
  std::unique_ptr<QuantizedFormat> format;  // Null if the weights are floats.
  bool fp8_cache = false;
};

// What config.json or quantize_config.json says.
absl::StatusOr<Quantization> ReadQuantization(const std::filesystem::path& folder, const Config& config);

}  // namespace vlmc::checkpoint
