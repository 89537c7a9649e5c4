#include "compiler/checkpoint/tensor_set.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/str_join.h"
#include "support/status.h"

namespace vlmc::checkpoint {
namespace {

Scalar ScalarOf(std::string_view dtype) {
  if (dtype == "F32") return Scalar::kF32;
  if (dtype == "F16") return Scalar::kF16;
  if (dtype == "BF16") return Scalar::kBf16;
  if (dtype == "F8_E4M3") return Scalar::kF8;
  return dtype == "I32" ? Scalar::kI32 : Scalar::kU8;
}

std::string Describe(const Shape& shape) { return absl::StrCat("[", absl::StrJoin(shape, ", "), "]"); }

Shape Squeezed(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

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

Weight AsStored(const Tensor& tensor) {
  const Shape flat = Flattened(tensor.shape);
  const int64_t row_bytes = flat.back() * SizeOf(tensor.type);
  return {tensor.name, tensor.type, flat, [tensor, row_bytes](int64_t first, int64_t count, std::span<std::byte> out) {
            std::memcpy(out.data(), tensor.data.data() + first * row_bytes, count * row_bytes);
          }};
}

bool TensorSet::HasWords(std::string_view name) const {
  return Has(name) && tensors_.find(name)->second.dtype == "I32";
}

bool TensorSet::HasShape(std::string_view name, const Shape& shape) const {
  return Has(name) && tensors_.find(name)->second.shape == shape;
}

bool TensorSet::HasOneValue(std::string_view name) const {
  return Has(name) && Squeezed(tensors_.find(name)->second.shape).empty();
}

bool TensorSet::HasPrefix(std::string_view prefix) const {
  const auto next = tensors_.lower_bound(prefix);
  return next != tensors_.end() && next->first.starts_with(prefix);
}

bool TensorSet::HasSuffix(std::string_view suffix) const {
  return std::ranges::any_of(tensors_, [&](const auto& entry) { return entry.first.ends_with(suffix); });
}

std::string TensorSet::Spelling(std::string_view stem, std::initializer_list<std::string_view> endings) const {
  const auto* found =
      std::ranges::find_if(endings, [&](std::string_view ending) { return Has(absl::StrCat(stem, ending)); });
  return absl::StrCat(stem, found == endings.end() ? *endings.begin() : *found);
}

absl::StatusOr<Tensor> TensorSet::TakeFloats(const std::string& name, const Shape& shape) {
  return Take(name, shape, {"BF16", "F16", "F32"});
}

absl::StatusOr<Tensor> TensorSet::TakeScales(const std::string& name, const Shape& shape) {
  const auto found = tensors_.find(name);
  const bool alike = found != tensors_.end() && Squeezed(found->second.shape) == Squeezed(shape);
  ASSIGN_OR_RETURN(Tensor scales, TakeFloats(name, alike ? found->second.shape : shape));
  scales.shape = shape;
  return scales;
}

absl::StatusOr<Tensor> TensorSet::TakeFp8(const std::string& name, const Shape& shape) {
  return Take(name, shape, {"F8_E4M3"});
}

absl::StatusOr<Tensor> TensorSet::TakeWords(const std::string& name, const Shape& shape) {
  return Take(name, shape, {"I32"});
}

absl::StatusOr<Tensor> TensorSet::TakeSignedBytes(const std::string& name, const Shape& shape) {
  return Take(name, shape, {"I8"});
}

absl::StatusOr<Tensor> TensorSet::Take(const std::string& name, const Shape& shape,
                                       std::initializer_list<std::string_view> dtypes) {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) {
    return Refuse(name, "is not among the tensors, but config.json implies it; are both from one revision?");
  }
  const StoredTensor& stored = found->second;
  const Scalar type = ScalarOf(stored.dtype);
  if (!std::ranges::contains(dtypes, stored.dtype)) {
    return Refuse(name, absl::StrCat("has type ", stored.dtype, ", but ", absl::StrJoin(dtypes, " or "),
                                     " is expected; is quantization_config in config.json right?"));
  }
  if (stored.shape != shape) {
    return Refuse(name, absl::StrCat("is ", Describe(stored.shape), ", but config.json implies ", Describe(shape),
                                     "; are both from one revision?"));
  }
  if (!Fills(shape, type, std::ssize(stored.data))) {
    return Refuse(name, absl::StrCat("takes ", stored.data.size(), " bytes, which does not fit ", stored.dtype, " ",
                                     Describe(shape), "; the file is damaged"));
  }
  taken_.insert(name);
  return Tensor{name, type, shape, stored.data, stored.mapping};
}

absl::Status TensorSet::CheckAllTaken(std::string_view question) const {
  std::vector<std::string_view> unused;
  for (const auto& [name, tensor] : tensors_) {
    if (!taken_.contains(name) && !IsHarmless(name, tensor)) unused.push_back(name);
  }
  if (unused.empty()) return absl::OkStatus();
  const std::string others = unused.size() == 1 ? "" : absl::StrCat("and ", unused.size() - 1, " more ");
  return Refuse(unused.front(),
                absl::StrCat(others, "would go unused by the model that config.json describes; ", question));
}

absl::Status TensorSet::Refuse(std::string_view name, std::string_view problem) const {
  const auto found = tensors_.find(name);
  return Invalid(found == tensors_.end() ? folder_.string() : found->second.file, ": ", name, " ", problem);
}

}  // namespace vlmc::checkpoint
