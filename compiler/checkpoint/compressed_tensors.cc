// compressed-tensors with integer weights. `pack-quantized` has weight_packed [N, K * bits / 32], whose fields are
// offset by half their range; `int-quantized` has a signed byte for each weight. weight_scale is [N, G], or [1] for a
// tensor.
#include <cstring>

#include "absl/strings/strip.h"
#include "compiler/checkpoint/name_pattern.h"
#include "compiler/checkpoint/quantization.h"
#include "compiler/checkpoint/unpack.h"
#include "support/math.h"
#include "support/status.h"

namespace vlmc::checkpoint {
namespace {

// In order of precedence.
enum class Match : uint8_t { kName, kPattern, kClass, kNone };

// An entry of `targets` or `ignore`.
struct Target {
  absl::StatusOr<Match> Against(const Module& module) const {
    for (const std::string_view name : module.Names()) {
      ASSIGN_OR_RETURN(const bool matches, pattern ? pattern->Matches(name) : text == name);
      if (matches) return pattern ? Match::kPattern : Match::kName;
    }
    return text == "Linear" ? Match::kClass : Match::kNone;
  }

  std::string text;
  std::optional<NamePattern> pattern;
};

absl::StatusOr<std::vector<Target>> ReadTargets(const Config& settings, std::string_view key) {
  ASSIGN_OR_RETURN(const std::vector<std::string> texts, settings.Texts(key));
  std::vector<Target> targets;
  for (std::string_view text : texts) {
    Target& target = targets.emplace_back(std::string(text));
    if (!absl::ConsumePrefix(&text, "re:")) continue;
    absl::StatusOr<NamePattern> pattern = NamePattern::Compile(text);
    if (!pattern.ok()) return settings.Refuse(key, pattern.status().message());
    target.pattern = *std::move(pattern);
  }
  return targets;
}

struct ConfigGroup {
  std::vector<Target> targets;
  GroupScheme scheme;
  bool one_scale;
};

absl::StatusOr<ConfigGroup> ReadConfigGroup(const Config& group, const Config& settings) {
  const Config& format = group.Has("format") ? group : settings;
  ASSIGN_OR_RETURN(const Config weights, group.Section("weights"));
  RETURN_IF_ERROR(weights.Choice("type", {"int"}).status());
  RETURN_IF_ERROR(format.Choice("format", {"pack-quantized", "int-quantized", "naive-quantized"}).status());
  ConfigGroup read{};
  GroupScheme& scheme = read.scheme;
  ASSIGN_OR_RETURN(read.targets, ReadTargets(group, "targets"));
  ASSIGN_OR_RETURN(scheme.bits, weights.Integer("num_bits", {1, 64}));
  if (scheme.bits != 4 && scheme.bits != 8) return weights.Refuse("num_bits", "vlmc supports only 4 or 8 bits");
  ASSIGN_OR_RETURN(scheme.symmetric, weights.Flag("symmetric", true));
  ASSIGN_OR_RETURN(const std::string strategy, weights.Choice("strategy", {"group", "channel", "tensor"}));
  read.one_scale = strategy == "tensor";
  ASSIGN_OR_RETURN(scheme.group_size,
                   strategy == "group" ? ReadGroupSize(weights, GroupScheme::kWholeRow) : GroupScheme::kWholeRow);
  if (!weights.HasText("actorder")) {
    ASSIGN_OR_RETURN(scheme.act_order, weights.Flag("actorder", false));
    return read;
  }
  ASSIGN_OR_RETURN(const std::string order, weights.Choice("actorder", {"weight", "static", "group", "dynamic"}));
  scheme.act_order = order == "group" || order == "dynamic";
  return read;
}

// Adds half the range to signed bytes, which makes them like packed fields.
void Offset(Bytes stored, int64_t bits, uint8_t* out) {
  const int half = 1 << (bits - 1);
  std::ranges::transform(stored, out, [half](std::byte value) {
    return static_cast<uint8_t>((static_cast<int>(value) + half) & (2 * half - 1));
  });
}

Weight Values(const Tensor& stored, const Module& module, const GroupScheme& scheme, const InputOrder& order) {
  const auto unpack = [stored, bits = scheme.bits](int64_t row, std::vector<uint8_t>& values) {
    const size_t row_bytes = stored.shape[1] * SizeOf(stored.type);
    const Bytes bytes = stored.data.subspan(row * row_bytes, row_bytes);
    values.resize(2 * row_bytes);
    if (stored.type != Scalar::kI32) return Offset(bytes, bits, values.data());
    if (bits == 4) return SplitNibbles({reinterpret_cast<const uint8_t*>(bytes.data()), row_bytes}, values.data());
    std::memcpy(values.data(), bytes.data(), row_bytes);
  };
  return {stored.name,
          scheme.type(),
          {module.outputs, module.inputs},
          [unpack, order, inputs = module.inputs](int64_t first, int64_t count, std::span<std::byte> out) {
            std::vector<uint8_t> values;
            for (int64_t row = 0; row < count; ++row) {
              unpack(first + row, values);
              uint8_t* to = AsUnsigned(out) + row * inputs;
              if (order) {
                std::ranges::transform(*order, to, [&](int32_t input) { return values[input]; });
              } else {
                std::memcpy(to, values.data(), inputs);
              }
            }
          }};
}

// A tensor with a row for each output, or one value for all.
Weight PerOutput(const Tensor& stored, const Shape& shape) {
  const size_t row_bytes = shape[1] * SizeOf(stored.type);
  const size_t stride = stored.shape == shape ? row_bytes : 0;
  return {stored.name, stored.type, shape, [=](int64_t first, int64_t count, std::span<std::byte> out) {
            for (int64_t row = 0; row < count; ++row) {
              std::memcpy(&out[row * row_bytes], &stored.data[(first + row) * stride], row_bytes);
            }
          }};
}

// Older versions of `pack-quantized` have them as signed bytes too, and not packed along N.
absl::StatusOr<Weight> ReadZeros(TensorSet& tensors, const std::string& name, const Shape& shape, const Shape& stored,
                                 const GroupScheme& scheme) {
  const int64_t bits = scheme.bits;
  if (scheme.symmetric) {
    tensors.Ignore(name);
    return Weight{name, scheme.type(), shape, [=](int64_t, int64_t count, std::span<std::byte> out) {
                    std::memset(out.data(), 1 << (bits - 1), count * shape[1]);
                  }};
  }
  if (!tensors.HasWords(name)) {
    ASSIGN_OR_RETURN(const Tensor bytes, tensors.TakeSignedBytes(name, stored));
    return Weight{name, scheme.type(), shape,
                  [=, read = PerOutput(bytes, shape).read](int64_t first, int64_t count, std::span<std::byte> out) {
                    read(first, count, out);
                    Offset(out.first(count * shape[1]), bits, AsUnsigned(out));
                  }};
  }
  ASSIGN_OR_RETURN(const Tensor words, tensors.TakeWords(name, {CeilDiv(shape[0] * bits, 32), shape[1]}));
  return Weight{name, scheme.type(), shape,
                [=, groups = shape[1]](int64_t first, int64_t count, std::span<std::byte> out) {
                  for (int64_t index = 0; index < count * groups; ++index) {
                    const int64_t bit = (first + index / groups) * bits;
                    const uint32_t word = WordAt(words, bit / 32 * groups + index % groups);
                    out[index] = static_cast<std::byte>((word >> (bit % 32)) & ((1U << bits) - 1));
                  }
                }};
}

class CompressedTensors : public QuantizedFormat {
 public:
  CompressedTensors(std::vector<ConfigGroup> groups, std::vector<Target> ignored)
      : groups_(std::move(groups)), ignored_(std::move(ignored)) {}

  std::string Describe() const override {
    return absl::StrCat("compressed-tensors ", groups_.front().scheme.Describe(),
                        groups_.size() > 1 ? ", and other schemes" : "");
  }

  absl::StatusOr<std::optional<GroupScheme>> SchemeOf(const Module& module) const override {
    for (const Target& target : ignored_) {
      ASSIGN_OR_RETURN(const Match match, target.Against(module));
      if (match != Match::kNone) return std::nullopt;
    }
    ASSIGN_OR_RETURN(const ConfigGroup* group, GroupOf(module));
    return group == nullptr ? std::nullopt : std::optional(group->scheme);
  }

  bool Holds(const TensorSet& tensors, const Module& module) const override {
    return tensors.Has(module.name + ".weight_scale");
  }

  absl::StatusOr<Matrix> Read(TensorSet& tensors, const Module& module) const override {
    const std::string weight = module.name + ".weight";
    ASSIGN_OR_RETURN(const ConfigGroup* group, GroupOf(module));
    if (group == nullptr) return tensors.Refuse(weight + "_scale", "is of a module that no config group targets");
    const GroupScheme& scheme = group->scheme;
    const int64_t group_size = scheme.GroupSizeFor(module);
    const Shape per_group = {module.outputs, CeilDiv(module.inputs, group_size)};
    const Shape stored = group->one_scale ? Shape{1} : per_group;

    const Shape packed = {module.outputs, CeilDiv(module.inputs * scheme.bits, 32)};
    ASSIGN_OR_RETURN(const Tensor values, tensors.Has(weight + "_packed")
                                              ? tensors.TakeWords(weight + "_packed", packed)
                                              : tensors.TakeSignedBytes(weight, {module.outputs, module.inputs}));
    ASSIGN_OR_RETURN(const Tensor scales, tensors.TakeFloats(weight + "_scale", stored));
    ASSIGN_OR_RETURN(Weight zeros, ReadZeros(tensors, weight + "_zero_point", per_group, stored, scheme));
    InputOrder order;
    if (scheme.act_order && per_group[1] > 1) {
      ASSIGN_OR_RETURN(order, ReadOrder(tensors, weight + "_g_idx", module.inputs, group_size));
    }
    // Activations stay in floats, which is closer to the original model than rounding them would be.
    for (const char* unneeded : {".weight_shape", ".weight_g_idx", ".input_scale", ".input_zero_point"}) {
      tensors.Ignore(module.name + unneeded);
    }
    return Matrix{Values(values, module, scheme, order),
                  Groups{group_size, PerOutput(scales, per_group), std::move(zeros), order}};
  }

 private:
  absl::StatusOr<const ConfigGroup*> GroupOf(const Module& module) const {
    const ConfigGroup* best = nullptr;
    Match closest = Match::kNone;
    for (const ConfigGroup& group : groups_) {
      for (const Target& target : group.targets) {
        ASSIGN_OR_RETURN(const Match match, target.Against(module));
        if (match < closest) std::tie(best, closest) = std::pair(&group, match);
      }
    }
    return best;
  }

  std::vector<ConfigGroup> groups_;
  std::vector<Target> ignored_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<QuantizedFormat>> MakeCompressedTensors(const Config& settings) {
  for (const char* key : {"kv_cache_scheme", "transform_config"}) {
    ASSIGN_OR_RETURN(const Config section, settings.Section(key));
    if (!section.empty())
      return settings.Refuse(key, "vlmc does not support it; use a release of the model without it");
  }
  ASSIGN_OR_RETURN(const Config sparsity, settings.Section("sparsity_config"));
  RETURN_IF_ERROR(sparsity.Choice("format", {"dense"}).status());
  ASSIGN_OR_RETURN(const Config sections, settings.Section("config_groups"));
  std::vector<ConfigGroup> groups;
  for (const std::string& name : sections.Keys()) {
    ASSIGN_OR_RETURN(const Config group, sections.Section(name));
    ASSIGN_OR_RETURN(groups.emplace_back(), ReadConfigGroup(group, settings));
  }
  if (groups.empty()) return settings.Refuse("config_groups", "at least one group is expected");
  ASSIGN_OR_RETURN(std::vector<Target> ignored, ReadTargets(settings, "ignore"));
  return std::make_unique<CompressedTensors>(std::move(groups), std::move(ignored));
}

}  // namespace vlmc::checkpoint
