// GPTQ: qweight [K * bits / 32, N] packs inputs into words, qzeros [G, N * bits / 32] packs outputs, scales is [G, N],
// and g_idx [K] names each input's group.
#include "absl/strings/strip.h"
#include "compiler/checkpoint/name_pattern.h"
#include "compiler/checkpoint/quantization.h"
#include "compiler/checkpoint/unpack.h"
#include "support/math.h"
#include "support/status.h"

namespace vlmc::checkpoint {
namespace {

constexpr int64_t kWordBytes = 4;

// A word with 1 in every field.
uint32_t Ones(int64_t bits) { return bits == 4 ? 0x11111111 : 0x01010101; }

Weight UnpackedValues(const Tensor& words, const Module& module, const GroupScheme& scheme, const InputOrder& order) {
  return {words.name,
          scheme.type(),
          {module.outputs, module.inputs},
          [words, order, bits = scheme.bits, inputs = module.inputs](int64_t first, int64_t count,
                                                                     std::span<std::byte> out) {
            const int64_t packed_bytes = inputs * bits / 8;
            const auto packed = std::make_unique_for_overwrite<uint8_t[]>(count * packed_bytes);
            TransposeColumns(words, kWordBytes, first, count, packed.get());
            std::vector<uint8_t> unsorted(order ? inputs : 0);
            for (int64_t row = 0; row < count; ++row) {
              const std::span<const uint8_t> stored(&packed[row * packed_bytes], packed_bytes);
              uint8_t* values = AsUnsigned(out) + row * inputs;
              uint8_t* unpacked = order ? unsorted.data() : values;
              if (bits == 4) {
                SplitNibbles(stored, unpacked);
              } else {
                std::ranges::copy(stored, unpacked);
              }
              if (order) std::ranges::transform(*order, values, [unpacked](int32_t input) { return unpacked[input]; });
            }
          }};
}

// Version 1 stores each word less `offset`. A zero of 0 borrows from its neighbour, so the sum is taken by word.
Weight UnpackedZeros(const Tensor& words, const Module& module, const GroupScheme& scheme, uint32_t offset) {
  return {words.name,
          scheme.type(),
          {module.outputs, words.shape[0]},
          [words, offset, bits = scheme.bits](int64_t first, int64_t count, std::span<std::byte> out) {
            const int64_t groups = words.shape[0];
            const int64_t row_words = words.shape[1];
            for (int64_t group = 0; group < groups; ++group) {
              for (int64_t row = 0; row < count; ++row) {
                const int64_t bit = (first + row) * bits;
                const uint32_t word = WordAt(words, group * row_words + bit / 32) + offset;
                out[row * groups + group] = static_cast<std::byte>((word >> (bit % 32)) & ((1U << bits) - 1));
              }
            }
          }};
}

// Symmetric zeros are known beforehand, which exposes files that are labelled with the wrong version.
absl::Status CheckSymmetric(const TensorSet& tensors, const Tensor& zeros, int64_t bits, uint32_t offset) {
  const uint32_t middle = Ones(bits) << (bits - 1);
  for (int64_t index = 0; index < std::ssize(zeros.data) / kWordBytes; ++index) {
    const uint32_t word = WordAt(zeros, index);
    if (word + offset == middle) continue;
    const std::string_view remedy = word == middle                ? R"(set checkpoint_format to "gptq_v2")"
                                    : word + Ones(bits) == middle ? R"(set checkpoint_format to "gptq")"
                                                                  : "set sym to false";
    return tensors.Refuse(zeros.name, absl::StrCat("holds zero points other than ", 1 << (bits - 1),
                                                   ", but the config says sym; if it is mislabelled, ", remedy));
  }
  return absl::OkStatus();
}

absl::StatusOr<GroupScheme> ReadScheme(const Config& settings) {
  GroupScheme scheme;
  ASSIGN_OR_RETURN(scheme.bits, settings.Integer("bits", {1, 64}));
  if (scheme.bits != 4 && scheme.bits != 8) return settings.Refuse("bits", "vlmc supports GPTQ only with 4 or 8 bits");
  ASSIGN_OR_RETURN(scheme.group_size, ReadGroupSize(settings, scheme.group_size));
  ASSIGN_OR_RETURN(scheme.symmetric, settings.Flag("sym", false));
  ASSIGN_OR_RETURN(scheme.act_order, settings.Flag("desc_act", false));
  return scheme;
}

// An entry of `dynamic`.
struct Rule {
  NamePattern pattern;
  std::optional<GroupScheme> scheme;
};

absl::StatusOr<std::vector<Rule>> ReadRules(const Config& settings) {
  ASSIGN_OR_RETURN(const Config dynamic, settings.Section("dynamic"));
  std::vector<Rule> rules;
  for (const std::string& key : dynamic.Keys()) {
    std::string_view expression = key;
    std::optional<GroupScheme> scheme;
    if (!absl::ConsumePrefix(&expression, "-:")) {
      expression = absl::StripPrefix(expression, "+:");
      ASSIGN_OR_RETURN(const Config overrides, dynamic.Section(key));
      ASSIGN_OR_RETURN(scheme, ReadScheme(overrides.Over(settings)));
    }
    absl::StatusOr<NamePattern> pattern = NamePattern::Compile(expression);
    if (!pattern.ok()) return settings.Refuse("dynamic", pattern.status().message());
    rules.push_back({*std::move(pattern), scheme});
  }
  return rules;
}

struct GptqSettings {
  GroupScheme scheme;
  std::vector<Rule> rules;
  bool version_1;
  bool quantized_head;
};

class Gptq : public QuantizedFormat {
 public:
  explicit Gptq(GptqSettings settings) : settings_(std::move(settings)) {}

  std::string Describe() const override {
    return absl::StrCat("gptq ", settings_.scheme.Describe(), settings_.rules.empty() ? "" : ", with overrides");
  }

  absl::StatusOr<std::optional<GroupScheme>> SchemeOf(const Module& module) const override {
    if (module.name == "lm_head" && !settings_.quantized_head) return std::nullopt;
    return ApplyRules(module);
  }

  bool Holds(const TensorSet& tensors, const Module& module) const override {
    return tensors.Has(module.name + ".qweight");
  }

  absl::StatusOr<Matrix> Read(TensorSet& tensors, const Module& module) const override {
    ASSIGN_OR_RETURN(const std::optional<GroupScheme> ruled, ApplyRules(module));
    const GroupScheme scheme = ruled.value_or(settings_.scheme);
    const int64_t per_word = 32 / scheme.bits;
    if (module.outputs % per_word != 0 || module.inputs % per_word != 0) {
      return tensors.Refuse(module.name + ".qweight",
                            absl::StrCat("has ", module.outputs, " outputs and ", module.inputs,
                                         " inputs by config.json, but GPTQ needs multiples of ", per_word));
    }
    const int64_t group_size = scheme.GroupSizeFor(module);
    const int64_t groups = CeilDiv(module.inputs, group_size);
    ASSIGN_OR_RETURN(const Tensor values,
                     tensors.TakeWords(module.name + ".qweight", {module.inputs / per_word, module.outputs}));
    ASSIGN_OR_RETURN(const Tensor scales, tensors.TakeFloats(module.name + ".scales", {groups, module.outputs}));
    ASSIGN_OR_RETURN(const Tensor zeros,
                     tensors.TakeWords(module.name + ".qzeros", {groups, module.outputs / per_word}));
    const uint32_t offset = settings_.version_1 ? Ones(scheme.bits) : 0;
    if (scheme.symmetric) RETURN_IF_ERROR(CheckSymmetric(tensors, zeros, scheme.bits, offset));
    InputOrder order;
    if (tensors.Has(module.name + ".g_idx") || (scheme.act_order && groups > 1)) {
      ASSIGN_OR_RETURN(order, ReadOrder(tensors, module.name + ".g_idx", module.inputs, group_size));
    }
    return Matrix{UnpackedValues(values, module, scheme, order),
                  Groups{group_size, Transposed(scales), UnpackedZeros(zeros, module, scheme, offset), order}};
  }

 private:
  absl::StatusOr<std::optional<GroupScheme>> ApplyRules(const Module& module) const {
    for (const Rule& rule : settings_.rules) {
      for (const std::string_view name : module.Names()) {
        ASSIGN_OR_RETURN(const bool matches, rule.pattern.Matches(name));
        if (matches) return rule.scheme;
      }
    }
    return settings_.scheme;
  }

  GptqSettings settings_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<QuantizedFormat>> MakeGptq(const Config& settings) {
  ASSIGN_OR_RETURN(const std::string version,
                   settings.Choice(settings.Spelling({"checkpoint_format", "format"}), {"gptq", "gptq_v2"}));
  RETURN_IF_ERROR(settings.RequireFlag("is_marlin_format", false));
  RETURN_IF_ERROR(settings.Choice("pack_dtype", {"int32"}).status());
  GptqSettings gptq{.version_1 = version == "gptq"};
  ASSIGN_OR_RETURN(gptq.scheme, ReadScheme(settings));
  ASSIGN_OR_RETURN(gptq.rules, ReadRules(settings));
  ASSIGN_OR_RETURN(gptq.quantized_head, settings.Flag("lm_head", false));
  return std::make_unique<Gptq>(std::move(gptq));
}

}  // namespace vlmc::checkpoint
