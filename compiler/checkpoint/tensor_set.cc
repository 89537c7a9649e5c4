#include "compiler/checkpoint/tensor_set.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "support/status.h"

namespace vlmc::checkpoint {
namespace {

std::optional<Scalar> ScalarOf(std::string_view dtype) {
  if (dtype == "F32") return Scalar::kF32;
  if (dtype == "F16") return Scalar::kF16;
  if (dtype == "BF16") return Scalar::kBf16;
  if (dtype == "I32") return Scalar::kI32;
  return std::nullopt;
}

std::string Describe(const Shape& shape) { return absl::StrCat("[", absl::StrJoin(shape, ", "), "]"); }

// Divides, so that no size can wrap.
bool Fills(const Shape& shape, Scalar type, int64_t bytes) {
  for (const int64_t size : shape) {
    if (size == 0 || bytes % size != 0) return false;
    bytes /= size;
  }
  return bytes == SizeOf(type);
}

bool IsHarmless(std::string_view name, const StoredTensor& tensor) {
  // Old versions of transformers saved these buffers, which they recompute from the config.
  if (name.ends_with("rotary_emb.inv_freq") || name.ends_with("rotary_emb.cos_cached") ||
      name.ends_with("rotary_emb.sin_cached") || name.ends_with("rotary_pos_emb.inv_freq")) {
    return true;
  }
  // AutoGPTQ gives every module a bias, of zeros where the model has none.
  return name.ends_with(".bias") && std::ranges::all_of(tensor.data, [](std::byte b) { return b == std::byte{0}; });
}

}  // namespace

bool TensorSet::HasPrefix(std::string_view prefix) const {
  const auto next = tensors_.lower_bound(prefix);
  return next != tensors_.end() && next->first.starts_with(prefix);
}

absl::StatusOr<Tensor> TensorSet::TakeFloats(const std::string& name, const Shape& shape) {
  return Take(name, shape, /*floats=*/true);
}

absl::StatusOr<Tensor> TensorSet::TakeWords(const std::string& name, const Shape& shape) {
  return Take(name, shape, /*floats=*/false);
}

absl::StatusOr<Tensor> TensorSet::Take(const std::string& name, const Shape& shape, bool floats) {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) {
    return Refuse(name, "is not among the tensors, but config.json implies it; are both from one revision?");
  }
  const StoredTensor& stored = found->second;
  const std::optional<Scalar> type = ScalarOf(stored.dtype);
  if (!type || floats == (type == Scalar::kI32)) {
    return Refuse(name, absl::StrCat("has type ", stored.dtype, ", but ", floats ? "BF16, F16 or F32" : "I32",
                                     " is expected; is quantization_config in config.json right?"));
  }
  if (stored.shape != shape) {
    return Refuse(name, absl::StrCat("is ", Describe(stored.shape), ", but config.json implies ", Describe(shape),
                                     "; are both from one revision?"));
  }
  if (!Fills(shape, *type, std::ssize(stored.data))) {
    return Refuse(name, absl::StrCat("takes ", stored.data.size(), " bytes, which does not fit ", stored.dtype, " ",
                                     Describe(shape), "; the file is damaged"));
  }
  taken_.insert(name);
  return Tensor{name, *type, shape, stored.data, stored.mapping};
}

absl::Status TensorSet::CheckAllTaken() const {
  std::vector<std::string_view> unused;
  for (const auto& [name, tensor] : tensors_) {
    if (!taken_.contains(name) && !IsHarmless(name, tensor)) unused.push_back(name);
  }
  if (unused.empty()) return absl::OkStatus();
  const std::string others = unused.size() == 1 ? "" : absl::StrCat("and ", unused.size() - 1, " more ");
  return Refuse(unused.front(), absl::StrCat(others, "would go unused by the model that config.json describes; ",
                                             "are both from one revision?"));
}

absl::Status TensorSet::Refuse(std::string_view name, std::string_view problem) const {
  const auto found = tensors_.find(name);
  return Invalid(found == tensors_.end() ? folder_.string() : found->second.file, ": ", name, " ", problem);
}

}  // namespace vlmc::checkpoint
