#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "nlohmann/json_fwd.hpp"

namespace vlmc::tokenization {

// A value in tokenizer.json together with its path, so that every refusal names its place. What is absent is null.
class Setting {
 public:
  explicit Setting(const nlohmann::json& root) : value_(&root) {}

  Setting operator[](std::string_view key) const;
  bool IsNull() const;
  bool Is(std::string_view text) const;
  bool Is(int64_t number) const;

  absl::StatusOr<std::string_view> Text() const;
  absl::StatusOr<bool> Flag(bool if_null) const;
  absl::StatusOr<int32_t> Id(int32_t vocabulary_size) const;
  // Null counts as an empty list.
  absl::StatusOr<std::vector<Setting>> Items() const;
  // The steps of a stage: none for null, the flattened list under `key` for a Sequence, and otherwise itself.
  absl::StatusOr<std::vector<Setting>> Steps(std::string_view key) const;

  // Each is an error unless the setting has the one value that is supported.
  absl::Status RequireText(std::string_view text) const;
  absl::Status RequireFlag(bool flag, bool if_null) const;

  // "PATH is VALUE, but only `supported` is supported".
  absl::Status Unsupported(std::string_view supported) const;
  const std::string& path() const { return path_; }

 private:
  Setting(const nlohmann::json& value, std::string path) : value_(&value), path_(std::move(path)) {}

  const nlohmann::json* value_;
  std::string path_;
};

}  // namespace vlmc::tokenization
