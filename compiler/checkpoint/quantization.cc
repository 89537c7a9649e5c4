#include "compiler/checkpoint/quantization.h"

#include <array>

#include "absl/strings/match.h"
#include "compiler/checkpoint/kv_scales.h"
#include "compiler/checkpoint/unpack.h"
#include "support/math.h"
#include "support/status.h"

namespace vlmc::checkpoint {
namespace {

struct Method {
  std::string_view name;
  absl::StatusOr<std::unique_ptr<QuantizedFormat>> (*make)(const Config& settings);
};

constexpr std::array kMethods = {
    Method{"awq", MakeAwq},
    Method{"gptq", MakeGptq},
    Method{"fp8", MakeFp8},
    Method{"compressed-tensors", MakeCompressedTensors},
};

}  // namespace

std::vector<std::string_view> Module::Names() const {
  std::vector<std::string_view> names = {name};
  names.insert(names.end(), aliases.begin(), aliases.end());
  return names;
}

std::string GroupScheme::Describe() const {
  constexpr std::array kInputs = {"", ", static inputs", ", inputs by token", ", inputs by group"};
  const std::string scales = block_rows == kWholeAxis   ? "per tensor"
                             : group_size == kWholeAxis ? "per channel"
                             : block_rows == 1          ? absl::StrCat("group ", group_size)
                                                        : absl::StrCat("blocks of ", block_rows, "x", group_size);
  return absl::StrCat(fp8 ? "fp" : "int", bits, ", ", scales, act_order ? ", act-order" : "",
                      kInputs[static_cast<int>(inputs)]);
}

absl::StatusOr<int64_t> ReadGroupSize(const Config& settings, int64_t fallback) {
  ASSIGN_OR_RETURN(const int64_t size, settings.Integer("group_size", {GroupScheme::kWholeAxis, 1 << 20}, fallback));
  if (size == 0) return settings.Refuse("group_size", "a positive size or -1 is expected");
  return size;
}

absl::StatusOr<InputOrder> ReadOrder(TensorSet& tensors, const std::string& name, int64_t inputs, int64_t group_size) {
  ASSIGN_OR_RETURN(const Tensor groups, tensors.TakeWords(name, {inputs}));
  std::vector<int64_t> filled(CeilDiv(inputs, group_size));
  std::vector<int32_t> order(inputs);
  for (int32_t input = 0; input < inputs; ++input) {
    const uint32_t group = WordAt(groups, input);
    if (group >= filled.size() || filled[group] == group_size || group * group_size + filled[group] == inputs) {
      return tensors.Refuse(groups.name, absl::StrCat("does not split ", inputs, " inputs into groups of ", group_size,
                                                      "; is group_size in the config right?"));
    }
    order[group * group_size + filled[group]++] = input;
  }
  if (std::ranges::is_sorted(order)) return nullptr;
  return std::make_shared<const std::vector<int32_t>>(std::move(order));
}

absl::StatusOr<Quantization> ReadQuantization(const std::filesystem::path& folder, const Config& config) {
  ASSIGN_OR_RETURN(const Config inside, config.Section(config.Spelling({"quantization_config", "compression_config"})));
  ASSIGN_OR_RETURN(const Config beside, Config::LoadIfPresent(folder / "quantize_config.json"));
  const Config settings = inside.Over(beside);
  if (settings.empty()) return Quantization();

  // AutoGPTQ's own file is older than the key.
  ASSIGN_OR_RETURN(const std::string name, settings.Text("quant_method", beside.empty() ? "" : "gptq"));
  std::string supported;
  for (const Method& method : kMethods) {
    if (absl::EqualsIgnoreCase(name, method.name)) {
      Quantization quantization;
      ASSIGN_OR_RETURN(quantization.fp8_cache, ReadKvCacheScheme(settings));
      ASSIGN_OR_RETURN(quantization.format, method.make(settings));
      return quantization;
    }
    absl::StrAppend(&supported, supported.empty() ? "" : ", ", method.name);
  }
  return settings.Refuse("quant_method", absl::StrCat("vlmc supports only ", supported,
                                                      "; use such a release of the model, or the unquantized one"));
}

}  // namespace vlmc::checkpoint
