#include "compiler/checkpoint/quantization.h"

#include <array>

#include "absl/strings/match.h"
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
};

}  // namespace

std::vector<std::string_view> Module::Names() const {
  std::vector<std::string_view> names = {name};
  names.insert(names.end(), aliases.begin(), aliases.end());
  return names;
}

std::string GroupScheme::Describe() const {
  return absl::StrCat("int", bits, group_size == kWholeRow ? ", per channel" : absl::StrCat(", group ", group_size),
                      act_order ? ", act-order" : "");
}

absl::StatusOr<int64_t> ReadGroupSize(const Config& settings, int64_t fallback) {
  ASSIGN_OR_RETURN(const int64_t size, settings.Integer("group_size", {GroupScheme::kWholeRow, 1 << 20}, fallback));
  if (size == 0) return settings.Refuse("group_size", "a positive size or -1 is expected");
  return size;
}

absl::StatusOr<std::unique_ptr<QuantizedFormat>> ReadQuantization(const std::filesystem::path& folder,
                                                                  const Config& config) {
  ASSIGN_OR_RETURN(const Config inside, config.Section(config.Spelling({"quantization_config", "compression_config"})));
  ASSIGN_OR_RETURN(const Config beside, Config::LoadIfPresent(folder / "quantize_config.json"));
  const Config settings = inside.Over(beside);
  if (settings.empty()) return nullptr;

  // AutoGPTQ's own file is older than the key.
  ASSIGN_OR_RETURN(const std::string name, settings.Text("quant_method", beside.empty() ? "" : "gptq"));
  std::string supported;
  for (const Method& method : kMethods) {
    if (absl::EqualsIgnoreCase(name, method.name)) return method.make(settings);
    absl::StrAppend(&supported, supported.empty() ? "" : ", ", method.name);
  }
  return settings.Refuse("quant_method", absl::StrCat("vlmc supports only ", supported,
                                                      "; use such a release of the model, or the unquantized one"));
}

}  // namespace vlmc::checkpoint
