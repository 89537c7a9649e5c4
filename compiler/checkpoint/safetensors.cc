#include "compiler/checkpoint/safetensors.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>

#include "compiler/checkpoint/files.h"
#include "support/json.h"
#include "support/status.h"

namespace vlmc::checkpoint {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.

std::optional<Shape> SizesAt(const Json& entry, std::string_view key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array()) return std::nullopt;
  Shape sizes;
  for (const Json& size : *list) {
    if (!size.is_number_unsigned() || size.get<uint64_t>() > std::numeric_limits<int64_t>::max()) return std::nullopt;
    sizes.push_back(size.get<int64_t>());
  }
  return sizes;
}

absl::StatusOr<StoredTensor> ReadEntry(const std::string& name, const Json& entry, Bytes data) {
  const auto dtype = entry.find("dtype");
  std::optional<Shape> shape = SizesAt(entry, "shape");
  const std::optional<Shape> offsets = SizesAt(entry, "data_offsets");
  if (dtype == entry.end() || !dtype->is_string() || !shape || !offsets || offsets->size() != 2 ||
      offsets->front() > offsets->back()) {
    return Invalid("the header gives ", name, " no valid dtype, shape and data_offsets; the file is damaged");
  }
  if (offsets->back() > std::ssize(data)) {
    return Invalid("is truncated: ", name, " ends at byte ", offsets->back(), " of the data, but there are only ",
                   data.size(), "; download the file again");
  }
  return StoredTensor{.dtype = dtype->get<std::string>(),
                      .shape = *std::move(shape),
                      .data = data.subspan(offsets->front(), offsets->back() - offsets->front())};
}

absl::StatusOr<TensorMap> ReadHeader(Bytes file) {
  uint64_t header_bytes = 0;
  if (file.size() < sizeof header_bytes) {
    return Invalid("is truncated: it holds ", file.size(), " bytes; download the file again");
  }
  std::memcpy(&header_bytes, file.data(), sizeof header_bytes);
  const Bytes rest = file.subspan(sizeof header_bytes);
  if (header_bytes > kMaxHeaderBytes) return Invalid("is not a safetensors file; download it again");
  if (header_bytes > rest.size()) {
    return Invalid("is truncated: its header takes ", header_bytes, " bytes, but there are only ", rest.size(),
                   "; download the file again");
  }
  const Json header = ParseJson(AsText(rest.first(header_bytes))).value_or(Json());
  if (!header.is_object()) return Invalid("its header is not a JSON object; download the file again");
  TensorMap tensors;
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") continue;
    ASSIGN_OR_RETURN(tensors[name], ReadEntry(name, entry, rest.subspan(header_bytes)));
  }
  return tensors;
}

absl::StatusOr<TensorMap> ReadIndexed(const fs::path& folder) {
  ASSIGN_OR_RETURN(const ShardIndex index, ReadShardIndex(folder));
  std::map<std::string, TensorMap> shards;
  TensorMap tensors;
  for (const auto& [name, file] : index) {
    const auto [shard, is_new] = shards.try_emplace(file);
    if (is_new) {
      if (!IsPresent(folder / file)) {
        return Invalid((folder / file).string(), ": is missing, but ", kIndexFile, " lists it; download that shard");
      }
      ASSIGN_OR_RETURN(shard->second, ReadSafetensors(folder / file));
    }
    auto tensor = shard->second.extract(name);
    if (tensor.empty()) {
      return Invalid((folder / file).string(), ": lacks ", name, ", which ", kIndexFile,
                     " places there; are both from one revision?");
    }
    tensors.insert(std::move(tensor));
  }
  // transformers also loads what a shard holds beyond the index.
  for (auto& [file, unlisted] : shards) tensors.merge(unlisted);
  return tensors;
}

// Says what to do about the weights that the folder holds instead.
absl::Status NoWeights(const fs::path& folder) {
  struct Advice {
    std::string_view suffix;
    std::string_view remedy;
  };
  constexpr std::string_view kPickle = "PyTorch pickles are not read, so convert them with `save_pretrained`";
  constexpr std::array<Advice, 4> kAdvice = {{
      {".gguf", "GGUF is not read, so use the model's safetensors release"},
      {".safetensors", "add the index if that is a shard, or rename it if it is the whole model"},
      {".bin", kPickle},
      {".pth", kPickle},
  }};
  std::vector<std::string> names;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(folder, ignored)) names.push_back(entry.path().filename());
  std::ranges::sort(names);
  const std::string problem = absl::StrCat(folder.string(), ": has no ", kSingleFile, " or ", kIndexFile);
  for (const Advice& advice : kAdvice) {
    for (const std::string& name : names) {
      if (name.ends_with(advice.suffix)) return Invalid(problem, ", only ", name, "; ", advice.remedy);
    }
  }
  return Invalid(problem, "; download the weights, or pass --load-format dummy to make them up");
}

}  // namespace

absl::StatusOr<TensorMap> ReadSafetensors(const fs::path& path) {
  ASSIGN_OR_RETURN(const std::shared_ptr<const MappedFile> mapping, MappedFile::Open(path));
  RETURN_IF_ERROR(RefuseLfsPointer(path, AsText(mapping->bytes())));
  absl::StatusOr<TensorMap> tensors = ReadHeader(mapping->bytes());
  RETURN_IF_ERROR(InContext(path.string(), tensors.status()));
  for (auto& [name, tensor] : *tensors) {
    tensor.file = path.string();
    tensor.mapping = mapping;
  }
  return tensors;
}

absl::StatusOr<ShardIndex> ReadShardIndex(const fs::path& folder) {
  const fs::path path = folder / kIndexFile;
  ASSIGN_OR_RETURN(const std::string text, ReadText(path));
  const Json root = ParseJson(text).value_or(Json());
  const auto weight_map = root.find("weight_map");
  if (weight_map == root.end() || !weight_map->is_object()) {
    return Invalid(path.string(), ": expected a JSON object with a weight_map; download the file again");
  }
  ShardIndex index;
  for (const auto& [name, value] : weight_map->items()) {
    std::string file = fs::path(value.is_string() ? value.get<std::string>() : "").lexically_normal();
    if (!StaysInside(file)) {
      return Invalid(path.string(), ": expected the name of a file in that folder for ", name, ", but found ",
                     Excerpt(WriteJson(value)));
    }
    index.emplace(name, std::move(file));
  }
  return index;
}

bool HasShards(const fs::path& folder) { return IsPresent(folder / kSingleFile) || IsPresent(folder / kIndexFile); }

absl::StatusOr<TensorMap> ReadShards(const fs::path& folder) {
  if (!HasShards(folder)) return NoWeights(folder);
  return IsPresent(folder / kSingleFile) ? ReadSafetensors(folder / kSingleFile) : ReadIndexed(folder);
}

}  // namespace vlmc::checkpoint
