// `quant_method: fp8`, as AutoFP8 and transformers write it: a scale for each matrix, or for each of its blocks.
#include "compiler/checkpoint/fp8_matrix.h"
#include "compiler/checkpoint/quantization.h"
#include "support/status.h"

namespace vlmc::checkpoint {
namespace {

class Fp8 : public QuantizedFormat {
 public:
  Fp8(GroupScheme scheme, std::vector<std::string> skipped) : scheme_(scheme), skipped_(std::move(skipped)) {}

  std::string Describe() const override { return scheme_.Describe(); }

  absl::StatusOr<std::optional<GroupScheme>> SchemeOf(const Module& module) const override {
    const auto is_skipped = [&](std::string_view name) { return std::ranges::contains(skipped_, name); };
    if (module.name == "lm_head" || std::ranges::any_of(module.Names(), is_skipped)) return std::nullopt;
    return scheme_;
  }

  bool Holds(const TensorSet& tensors, const Module& module) const override {
    return HoldsFp8Scales(tensors, module.name + ".weight");
  }

  absl::StatusOr<Matrix> Read(TensorSet& tensors, const Module& module) const override {
    return ReadFp8Matrix(tensors, module, scheme_);
  }

 private:
  GroupScheme scheme_;
  std::vector<std::string> skipped_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<QuantizedFormat>> MakeFp8(const Config& settings) {
  RETURN_IF_ERROR(settings.Choice("fmt", {"e4m3"}).status());
  RETURN_IF_ERROR(settings.Choice("scale_fmt", {"float"}).status());
  GroupScheme scheme = kFp8ByChannel;
  scheme.block_rows = GroupScheme::kWholeAxis;
  if (settings.Has("weight_block_size")) {
    RETURN_IF_ERROR(ReadBlockSize(settings, "weight_block_size", scheme));
    scheme.inputs = Inputs::kByGroup;
  }
  ASSIGN_OR_RETURN(const std::string activations, settings.Choice("activation_scheme", {"dynamic", "static"}));
  if (activations == "static") scheme.inputs = Inputs::kStatic;
  ASSIGN_OR_RETURN(std::vector<std::string> skipped,
                   settings.Texts(settings.Spelling({"ignored_layers", "modules_to_not_convert"})));
  return std::make_unique<Fp8>(scheme, std::move(skipped));
}

}  // namespace vlmc::checkpoint
