// AWQ's "gemm" layout: qweight [K, N/8] and qzeros [G, N/8] pack eight outputs a word, and scales is [G, N].
#include <array>

#include "absl/strings/match.h"
#include "compiler/checkpoint/quantization.h"
#include "compiler/checkpoint/unpack.h"
#include "support/math.h"
#include "support/status.h"

namespace vlmc::checkpoint {
namespace {

constexpr int64_t kPerWord = 8;
constexpr std::array<int, kPerWord> kNibbleOfOutput = {0, 4, 1, 5, 2, 6, 3, 7};

Weight Unpacked(const Tensor& words) {
  const int64_t length = words.shape[0];
  return {words.name,
          Scalar::kU4,
          {words.shape[1] * kPerWord, length},
          [words, length](int64_t first, int64_t count, std::span<std::byte> out) {
            const int64_t start = first / kPerWord * kPerWord;
            const int64_t pair_rows = (RoundUp(first + count, kPerWord) - start) / 2;
            const auto pairs = std::make_unique_for_overwrite<uint8_t[]>(pair_rows * length);
            TransposeColumns(words, 1, start / 2, pair_rows, pairs.get());
            for (int64_t row = 0; row < count; ++row) {
              const int64_t output = first + row - start;
              const int nibble = kNibbleOfOutput[output % kPerWord];
              const int64_t pair_row = (output / kPerWord * kPerWord + nibble) / 2;
              SelectNibbles(std::span(&pairs[pair_row * length], length), nibble % 2 * 4,
                            AsUnsigned(out) + row * length);
            }
          }};
}

class Awq : public QuantizedFormat {
 public:
  Awq(GroupScheme scheme, std::vector<std::string> skipped) : scheme_(scheme), skipped_(std::move(skipped)) {}

  std::string Describe() const override { return "awq " + scheme_.Describe(); }

  absl::StatusOr<std::optional<GroupScheme>> SchemeOf(const Module& module) const override {
    if (module.name == "lm_head") return std::nullopt;
    for (const std::string_view name : module.Names()) {
      const auto is_in_name = [&](const std::string& part) { return absl::StrContains(name, part); };
      if (std::ranges::any_of(skipped_, is_in_name)) return std::nullopt;
    }
    return scheme_;
  }

  bool Holds(const TensorSet& tensors, const Module& module) const override {
    return tensors.Has(module.name + ".qweight");
  }

  absl::StatusOr<Matrix> Read(TensorSet& tensors, const Module& module) const override {
    const int64_t group_size = scheme_.GroupSizeFor(module);
    if (module.outputs % kPerWord != 0 || module.inputs % group_size != 0) {
      return tensors.Refuse(module.name + ".qweight",
                            absl::StrCat("has ", module.outputs, " outputs and ", module.inputs,
                                         " inputs by config.json, but AWQ needs multiples of 8 and of ", group_size));
    }
    const int64_t groups = module.inputs / group_size;
    const int64_t words = module.outputs / kPerWord;
    ASSIGN_OR_RETURN(const Tensor values, tensors.TakeWords(module.name + ".qweight", {module.inputs, words}));
    ASSIGN_OR_RETURN(const Tensor scales, tensors.TakeFloats(module.name + ".scales", {groups, module.outputs}));
    ASSIGN_OR_RETURN(const Tensor zeros, tensors.TakeWords(module.name + ".qzeros", {groups, words}));
    return Matrix{Unpacked(values), Groups{group_size, Transposed(scales), Unpacked(zeros), nullptr}};
  }

 private:
  GroupScheme scheme_;
  std::vector<std::string> skipped_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<QuantizedFormat>> MakeAwq(const Config& settings) {
  for (const std::string_view key : {"version", "format", "checkpoint_format"}) {
    RETURN_IF_ERROR(settings.Choice(key, {"gemm"}).status());
  }
  GroupScheme scheme;
  ASSIGN_OR_RETURN(scheme.bits, settings.Integer("bits", {1, 64}, 4));
  if (scheme.bits != 4) return settings.Refuse("bits", "vlmc supports AWQ only with 4 bits");
  ASSIGN_OR_RETURN(scheme.group_size, ReadGroupSize(settings, scheme.group_size));
  ASSIGN_OR_RETURN(std::vector<std::string> skipped, settings.Texts("modules_to_not_convert"));
  return std::make_unique<Awq>(scheme, std::move(skipped));
}

}  // namespace vlmc::checkpoint
