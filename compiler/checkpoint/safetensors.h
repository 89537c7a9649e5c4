#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "compiler/checkpoint/weight.h"
#include "support/file.h"

namespace vlmc::checkpoint {

inline constexpr char kSingleFile[] = "model.safetensors";
inline constexpr char kIndexFile[] = "model.safetensors.index.json";

struct StoredTensor {
  std::string file;
  std::string dtype;  // As safetensors spells it.
  Shape shape;
  Bytes data;  // Not aligned.
  std::shared_ptr<const MappedFile> mapping;
};

using TensorMap = std::map<std::string, StoredTensor, std::less<>>;

// Maps one file. Every tensor's data lies inside it.
absl::StatusOr<TensorMap> ReadSafetensors(const std::filesystem::path& path);

// The file of each tensor, as a path inside the folder.
using ShardIndex = std::map<std::string, std::string>;
absl::StatusOr<ShardIndex> ReadShardIndex(const std::filesystem::path& folder);

// Whether the folder has model.safetensors or an index.
bool HasShards(const std::filesystem::path& folder);

// Maps a folder's model.safetensors, or else the shards that its index names.
absl::StatusOr<TensorMap> ReadShards(const std::filesystem::path& folder);

}  // namespace vlmc::checkpoint
