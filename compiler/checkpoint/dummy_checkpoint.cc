#include <array>
#include <cmath>
#include <cstring>
#include <numeric>

#include "compiler/checkpoint/checkpoint.h"
#include "compiler/checkpoint/fp8_matrix.h"
#include "hwy/base.h"
#include "support/fp8.h"
#include "support/math.h"
#include "support/status.h"

namespace vlmc::checkpoint {
namespace {

// SplitMix64, whose output is the same with every standard library.
class Random {
 public:
  Random(const Shape& shape, int64_t row) : state_(row) {
    for (const int64_t size : shape) state_ = Next() + size;
  }

  uint64_t Next() {
    uint64_t bits = state_ += 0x9E3779B97F4A7C15;
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
    return bits ^ (bits >> 31);
  }

 private:
  uint64_t state_;
};

// Each element is one of 256 values, picked by a random byte.
template <typename T, typename ValueOf>
RowReader RandomRows(const Shape& shape, ValueOf value_of) {
  std::array<T, 256> values;
  for (int byte = 0; byte < 256; ++byte) values[byte] = hwy::ConvertScalarTo<T>(value_of(byte));
  return [shape, values](int64_t first, int64_t count, std::span<std::byte> out) {
    const int64_t columns = shape.back();
    for (int64_t row = 0; row < count; ++row) {
      Random random(shape, first + row);
      uint64_t bits = 0;
      for (int64_t column = 0; column < columns; ++column) {
        bits = column % 8 == 0 ? random.Next() : bits >> 8;
        std::memcpy(&out[(row * columns + column) * sizeof(T)], &values[bits & 0xFF], sizeof(T));
      }
    }
  };
}

// From -1 to 1.
float Centred(int byte) { return static_cast<float>(byte) / 127.5F - 1; }

// Uniform within `centre` +- `spread`.
Weight RandomFloats(std::string key, Scalar type, const Shape& shape, float centre, float spread) {
  const auto value_of = [&](int byte) { return centre + spread * Centred(byte); };
  return {std::move(key), type, shape,
          type == Scalar::kF32   ? RandomRows<float>(shape, value_of)
          : type == Scalar::kF16 ? RandomRows<hwy::float16_t>(shape, value_of)
                                 : RandomRows<hwy::bfloat16_t>(shape, value_of)};
}

// Uniform over `count` integers from `least` on.
Weight RandomIntegers(std::string key, Scalar type, const Shape& shape, int least, int count) {
  return {std::move(key), type, shape,
          RandomRows<uint8_t>(shape, [&](int byte) { return least + byte * count / 256; })};
}

InputOrder RandomOrder(int64_t inputs, int64_t seed) {
  std::vector<int32_t> order(inputs);
  std::iota(order.begin(), order.end(), 0);
  Random random({inputs}, seed);
  for (size_t last = order.size() - 1; last > 0; --last) std::swap(order[last], order[random.Next() % (last + 1)]);
  return std::make_shared<const std::vector<int32_t>>(std::move(order));
}

// Uniform weights within this bound keep the variance of their input, so the residual stream grows only with the root
// of the depth.
float MatrixSpread(int64_t inputs) { return std::sqrt(3.0F / static_cast<float>(inputs)); }

Matrix RandomIntegerMatrix(const Module& module, const GroupScheme& scheme, int64_t seed) {
  const int64_t group_size = scheme.GroupSizeFor(module);
  const Shape per_group = {module.outputs, CeilDiv(module.inputs, group_size)};
  const int middle = 1 << (scheme.bits - 1);
  const float scale = MatrixSpread(module.inputs) / static_cast<float>(middle);
  const int zero_spread = scheme.symmetric ? 0 : 1;
  // Values leave out 0 so that they centre on `middle`: any other mean would grow with the number of inputs.
  return {RandomIntegers(module.name + ".qweight", scheme.type(), {module.outputs, module.inputs}, 1, 2 * middle - 1),
          Groups{group_size, RandomFloats(module.name + ".scales", Scalar::kF16, per_group, scale, scale / 4),
                 RandomIntegers(module.name + ".qzeros", scheme.type(), per_group, middle - zero_spread,
                                2 * zero_spread + 1),
                 scheme.act_order && per_group[1] > 1 ? RandomOrder(module.inputs, seed) : nullptr}};
}

Matrix RandomFp8Matrix(const Module& module, const GroupScheme& scheme, int64_t seed) {
  // A gate times its up projection has long tails, even if both have a variance of 1.
  const auto largest_input = static_cast<float>(16 + seed % 8);
  const Shape shape = {module.outputs, module.inputs};
  const float scale = MatrixSpread(module.inputs) / kFp8Max;
  const auto value_of = [](int byte) { return ToFp8(kFp8Max * Centred(byte)); };
  return Fp8Matrix({module.name + ".weight", Scalar::kF8, shape, RandomRows<uint8_t>(shape, value_of)},
                   RandomFloats(module.name + ".weight_scale", Scalar::kF32, BlocksOf(shape, scheme), scale, scale / 4),
                   scheme, largest_input / kFp8Max);
}

class DummyCheckpoint : public Checkpoint {
 public:
  DummyCheckpoint(Scalar float_type, Quantization quantization, int64_t layers)
      : float_type_(float_type),
        format_(std::move(quantization.format)),
        fp8_cache_(quantization.fp8_cache),
        layers_(layers) {}

  absl::StatusOr<Weight> Floats(const std::string& name, const Shape& shape, Role role) override {
    const Shape flat = Flattened(shape);
    return RandomFloats(name, float_type_, flat, role == Role::kGain ? 1.0F : 0.0F, SpreadOf(role, flat.back()));
  }

  absl::StatusOr<Matrix> MatrixOf(const Module& module) override {
    ASSIGN_OR_RETURN(const std::optional<GroupScheme> scheme,
                     format_ && !module.stays_in_floats ? format_->SchemeOf(module) : std::nullopt);
    if (!scheme) {
      ASSIGN_OR_RETURN(Weight values, Floats(module.name + ".weight", {module.outputs, module.inputs}, Role::kMatrix));
      return Matrix{std::move(values)};
    }
    // Experts differ in their orders and input scales, as real ones do.
    const int64_t seed = module.expert ? module.expert->index : 0;
    return scheme->fp8 ? RandomFp8Matrix(module, *scheme, seed) : RandomIntegerMatrix(module, *scheme, seed);
  }

  bool DeclaresFp8Cache() const override { return fp8_cache_; }
  absl::StatusOr<std::optional<KvScales>> KvScalesOf(const std::string&, int64_t) override {
    return fp8_cache_ ? std::optional(KvScales()) : std::nullopt;
  }
  void SkipKvScales(const std::string&) override {}
  bool HasPrefix(std::string_view) const override { return false; }
  bool HasOwnMatrix(const Module&) const override { return false; }
  absl::Status CheckAllUsed() const override { return absl::OkStatus(); }
  std::string Describe() const override { return format_ ? format_->Describe() : std::string(NameOf(float_type_)); }

 private:
  float SpreadOf(Role role, int64_t columns) const {
    // Random attention makes tokens more alike with each layer. Unless their embeddings outweigh that, all of them end
    // up at the same experts.
    if (role == Role::kRoutedEmbedding) return 1 + static_cast<float>(layers_ * layers_) / 16;
    return role == Role::kMatrix ? MatrixSpread(columns) : 0.1F;
  }

  Scalar float_type_;
  std::unique_ptr<QuantizedFormat> format_;
  bool fp8_cache_;
  int64_t layers_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Checkpoint>> OpenDummy(const std::filesystem::path& folder, const Config& config) {
  ASSIGN_OR_RETURN(Quantization quantization, ReadQuantization(folder, config));
  ASSIGN_OR_RETURN(const int64_t layers, config.Integer("num_hidden_layers", {1, INT32_MAX}, 32));
  ASSIGN_OR_RETURN(const std::string dtype,
                   config.Choice(config.Spelling({"dtype", "torch_dtype"}), {"bfloat16", "float16", "float32"}));
  const Scalar type = dtype == "float32" ? Scalar::kF32 : dtype == "float16" ? Scalar::kF16 : Scalar::kBf16;
  return std::make_unique<DummyCheckpoint>(type, std::move(quantization), layers);
}

}  // namespace vlmc::checkpoint
