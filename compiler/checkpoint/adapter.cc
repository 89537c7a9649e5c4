#include "compiler/checkpoint/adapter.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "compiler/checkpoint/config.h"
#include "compiler/checkpoint/files.h"
#include "support/status.h"

namespace vlmc::checkpoint {
namespace {

constexpr std::string_view kPrefix = "base_model.model.";
constexpr std::string_view kDown = ".lora_A.weight";
constexpr double kMaxRank = 4096;

// What a tensor's names have in common, whichever version of transformers the adapter was trained with.
std::string CommonName(std::string_view name) {
  for (const std::string_view prefix : std::to_array<std::string_view>({kPrefix, "model.", "language_model."})) {
    absl::ConsumePrefix(&name, prefix);
  }
  return absl::StrReplaceAll(name, {{".base_layer.", "."}});
}

absl::Status RefuseVariants(const Config& config) {
  RETURN_IF_ERROR(config.Choice("peft_type", {"lora"}).status());
  for (const char* key : {"use_dora", "use_qalora", "lora_bias", "fan_in_fan_out", "ensure_weight_tying"}) {
    RETURN_IF_ERROR(config.RequireFlag(key, false));
  }
  for (const char* key : {"alora_invocation_tokens", "layer_replication", "trainable_token_indices"}) {
    if (config.Has(key)) return config.Refuse(key, "vlmc supports only plain LoRA");
  }
  ASSIGN_OR_RETURN(const std::vector<std::string> parameters, config.Texts("target_parameters"));
  if (!parameters.empty()) {
    return config.Refuse("target_parameters",
                         "vlmc adapts only modules, not fused experts; merge the adapter with PEFT");
  }
  // PiSSA and its like go with a base model that they have changed.
  if (!config.HasText("init_lora_weights")) return absl::OkStatus();
  return config.Choice("init_lora_weights", {"gaussian", "eva", "orthogonal"}).status();
}

}  // namespace

absl::StatusOr<Adapter> Adapter::Open(const std::filesystem::path& folder) {
  for (const char* file : {"adapter_config.json", "adapter_model.safetensors"}) {
    if (IsPresent(folder / file)) continue;
    return Invalid(folder.string(), ": has no ", file, "; --lora takes a folder from PEFT's `save_pretrained`");
  }
  ASSIGN_OR_RETURN(const Config config, Config::Load(folder / "adapter_config.json"));
  RETURN_IF_ERROR(RefuseVariants(config));
  ASSIGN_OR_RETURN(const TensorMap tensors, ReadSafetensors(folder / "adapter_model.safetensors"));
  if (tensors.empty()) return Invalid(folder.string(), ": adapter_model.safetensors has no tensors; save it again");
  Adapter adapter(TensorSet(folder, tensors));
  for (const auto& [name, tensor] : tensors) adapter.stored_names_.emplace(CommonName(name), name);

  const auto read = [&](const char* key, const char* patterns, Range<double> range) -> absl::StatusOr<Setting> {
    Setting setting{};
    ASSIGN_OR_RETURN(setting.usual, config.Real(key, range));
    ASSIGN_OR_RETURN(const Config exceptions, config.Section(patterns));
    for (const std::string& text : exceptions.Keys()) {
      absl::StatusOr<NamePattern> pattern = NamePattern::Compile(absl::StrCat(R"((.*\.)?()", text, ")$"));
      if (!pattern.ok()) return config.Refuse(patterns, pattern.status().message());
      ASSIGN_OR_RETURN(const double value, exceptions.Real(text, range));
      setting.exceptions.emplace_back(*std::move(pattern), value);
    }
    return setting;
  };
  ASSIGN_OR_RETURN(adapter.rank_, read("r", "rank_pattern", {1, kMaxRank}));
  ASSIGN_OR_RETURN(adapter.alpha_, read("lora_alpha", "alpha_pattern", {-1e9, 1e9}));
  ASSIGN_OR_RETURN(adapter.rank_stabilized_, config.Flag("use_rslora", false));
  return adapter;
}

absl::StatusOr<double> Adapter::Setting::For(std::string_view module) const {
  for (const auto& [pattern, value] : exceptions) {
    ASSIGN_OR_RETURN(const bool matches, pattern.Matches(module));
    if (matches) return value;
  }
  return usual;
}

const std::string* Adapter::Find(std::string_view name) const {
  const auto found = stored_names_.find(CommonName(name));
  return found == stored_names_.end() ? nullptr : &found->second;
}

bool Adapter::Changes(std::string_view module) const {
  return Find(absl::StrCat(module, ".weight")) != nullptr || Find(absl::StrCat(module, kDown)) != nullptr;
}

absl::StatusOr<std::optional<Weight>> Adapter::Replacement(std::string_view name, const Shape& shape) {
  const std::string* stored = Find(name);
  if (stored == nullptr) return std::nullopt;
  ASSIGN_OR_RETURN(const Tensor tensor, tensors_.TakeFloats(*stored, shape));
  return AsStored(tensor);
}

absl::StatusOr<std::optional<LowRank>> Adapter::Update(std::string_view module, const Shape& shape) {
  const std::string* stored = Find(absl::StrCat(module, kDown));
  if (stored == nullptr) return std::nullopt;
  const std::string_view stem = absl::StripSuffix(*stored, kDown);
  ASSIGN_OR_RETURN(const double rank, rank_.For(absl::StripPrefix(stem, kPrefix)));
  ASSIGN_OR_RETURN(const double alpha, alpha_.For(absl::StripPrefix(stem, kPrefix)));
  const auto scale = static_cast<float>(alpha / (rank_stabilized_ ? std::sqrt(rank) : rank));

  // For a convolution, the first factor has its kernel's axes and the second has axes of 1.
  Shape down_shape = shape;
  Shape up_shape(shape.size(), 1);
  down_shape[0] = up_shape[1] = static_cast<int64_t>(rank);
  up_shape[0] = shape[0];
  ASSIGN_OR_RETURN(const Tensor down, tensors_.TakeFloats(*stored, down_shape));
  ASSIGN_OR_RETURN(const Tensor up, tensors_.TakeFloats(absl::StrCat(stem, ".lora_B.weight"), up_shape));
  const auto scaled = [unscaled = AsStored(up), scale](int64_t first, int64_t count, std::span<std::byte> out) {
    std::vector<float> values(count * unscaled.shape[1]);
    ReadFloats(unscaled, first, values);
    for (float& value : values) value *= scale;
    std::ranges::copy(std::as_bytes(std::span(values)), out.begin());
  };
  return LowRank{.down = AsStored(down), .up = {up.name, Scalar::kF32, Flattened(up_shape), scaled}};
}

absl::Status Adapter::CheckAllUsed() const {
  return tensors_.CheckAllTaken("is the adapter for this model? LoRA on embeddings is not supported");
}

}  // namespace vlmc::checkpoint
