// compressed-tensors. `pack-quantized` has weight_packed [N, K * bits / 32], whose fields are offset by half their
// range; `int-quantized` has a signed byte for each weight, and `float-quantized` an FP8 value. weight_scale is [N, G],
// or [1] for a tensor, or has an entry for each block.
#include <cstring>

#include "absl/strings/strip.h"
#include "compiler/checkpoint/fp8_matrix.h"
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
};

absl::StatusOr<GroupScheme> ReadIntegerScheme(const Config& weights, const Config& format) {
  RETURN_IF_ERROR(format.Choice("format", {"pack-quantized", "int-quantized", "naive-quantized"}).status());
  GroupScheme scheme;
  ASSIGN_OR_RETURN(scheme.bits, weights.Integer("num_bits", {1, 64}));
  if (scheme.bits != 4 && scheme.bits != 8) return weights.Refuse("num_bits", "vlmc supports only 4 or 8 bits");
  ASSIGN_OR_RETURN(scheme.symmetric, weights.Flag("symmetric", true));
  ASSIGN_OR_RETURN(const std::string strategy, weights.Choice("strategy", {"group", "channel", "tensor"}));
  if (strategy == "tensor") scheme.block_rows = GroupScheme::kWholeAxis;
  ASSIGN_OR_RETURN(scheme.group_size,
                   strategy == "group" ? ReadGroupSize(weights, GroupScheme::kWholeAxis) : GroupScheme::kWholeAxis);
  if (!weights.HasText("actorder")) {
    ASSIGN_OR_RETURN(scheme.act_order, weights.Flag("actorder", false));
    return scheme;
  }
  ASSIGN_OR_RETURN(const std::string order, weights.Choice("actorder", {"weight", "static", "group", "dynamic"}));
  scheme.act_order = order == "group" || order == "dynamic";
  return scheme;
}

absl::Status RequireFp8(const Config& arguments) {
  RETURN_IF_ERROR(arguments.Choice("type", {"float"}).status());
  RETURN_IF_ERROR(arguments.RequireInteger("num_bits", 8, "vlmc supports floats only with 8 bits"));
  return arguments.RequireFlag("symmetric", true);
}

absl::StatusOr<Inputs> ReadFp8Inputs(const Config& group) {
  ASSIGN_OR_RETURN(const Config inputs, group.Section("input_activations"));
  if (inputs.empty()) return Inputs::kUnrounded;
  RETURN_IF_ERROR(RequireFp8(inputs));
  ASSIGN_OR_RETURN(const bool dynamic, inputs.Flag("dynamic", false));
  ASSIGN_OR_RETURN(const std::string strategy,
                   dynamic ? inputs.Choice("strategy", {"token", "group"}) : inputs.Choice("strategy", {"tensor"}));
  if (strategy != "group") return dynamic ? Inputs::kByToken : Inputs::kStatic;
  RETURN_IF_ERROR(
      inputs.RequireInteger("group_size", kFp8BlockColumns, absl::StrCat("vlmc supports only ", kFp8BlockColumns)));
  return Inputs::kByGroup;
}

absl::StatusOr<GroupScheme> ReadFp8Scheme(const Config& group, const Config& weights, const Config& format) {
  RETURN_IF_ERROR(format.Choice("format", {"float-quantized", "naive-quantized"}).status());
  RETURN_IF_ERROR(RequireFp8(weights));
  ASSIGN_OR_RETURN(const Config outputs, group.Section("output_activations"));
  if (!outputs.empty()) return group.Refuse("output_activations", "vlmc does not support it");
  GroupScheme scheme = kFp8ByChannel;
  ASSIGN_OR_RETURN(const std::string strategy, weights.Choice("strategy", {"tensor", "channel", "block"}));
  if (strategy == "tensor") scheme.block_rows = GroupScheme::kWholeAxis;
  if (strategy == "block") RETURN_IF_ERROR(ReadBlockSize(weights, "block_structure", scheme));
  ASSIGN_OR_RETURN(scheme.inputs, ReadFp8Inputs(group));
  return scheme;
}

absl::StatusOr<ConfigGroup> ReadConfigGroup(const Config& group, const Config& settings) {
  const Config& format = group.Has("format") ? group : settings;
  ASSIGN_OR_RETURN(const Config weights, group.Section("weights"));
  ASSIGN_OR_RETURN(const std::string type, weights.Choice("type", {"int", "float"}));
  ConfigGroup read;
  ASSIGN_OR_RETURN(read.scheme,
                   type == "int" ? ReadIntegerScheme(weights, format) : ReadFp8Scheme(group, weights, format));
  ASSIGN_OR_RETURN(read.targets, ReadTargets(group, "targets"));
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
    if (scheme.fp8) {
      for (const char* zeros : {".weight_zero_point", ".input_zero_point"}) tensors.Ignore(module.name + zeros);
      return ReadFp8Matrix(tensors, module, scheme);
    }
    const int64_t group_size = scheme.GroupSizeFor(module);
    const Shape per_group = {module.outputs, CeilDiv(module.inputs, group_size)};
    const Shape stored = scheme.block_rows == GroupScheme::kWholeAxis ? Shape{1} : per_group;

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
  ASSIGN_OR_RETURN(const Config transforms, settings.Section("transform_config"));
  if (!transforms.empty()) {
    return settings.Refuse("transform_config", "vlmc does not support it; use a release of the model without it");
  }
  const bool quantizes_cache = settings.Has("kv_cache_scheme");
  ASSIGN_OR_RETURN(const Config sparsity, settings.Section("sparsity_config"));
  RETURN_IF_ERROR(sparsity.Choice("format", {"dense"}).status());
  ASSIGN_OR_RETURN(const Config sections, settings.Section("config_groups"));
  std::vector<ConfigGroup> groups;
  for (const std::string& name : sections.Keys()) {
    ASSIGN_OR_RETURN(const Config group, sections.Section(name));
    // A group without weights is about attention, of which only the cache is rounded.
    if (quantizes_cache && !group.Has("weights")) continue;
    ASSIGN_OR_RETURN(groups.emplace_back(), ReadConfigGroup(group, settings));
  }
  if (groups.empty() && quantizes_cache) return nullptr;
  if (groups.empty()) return settings.Refuse("config_groups", "at least one group is expected");
  ASSIGN_OR_RETURN(std::vector<Target> ignored, ReadTargets(settings, "ignore"));
  return std::make_unique<CompressedTensors>(std::move(groups), std::move(ignored));
}

}  // namespace vlmc::checkpoint
