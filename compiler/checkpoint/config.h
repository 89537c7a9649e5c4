#pragma once

#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "nlohmann/json_fwd.hpp"

namespace vlmc::checkpoint {

template <typename T>
struct Range {
  T least;
  T most;
};

// Settings from JSON objects that are searched in order, with null counting as absent. Errors name the file and key.
class Config {
 public:
  static absl::StatusOr<Config> Load(const std::filesystem::path& path);
  // Empty if there is no such file.
  static absl::StatusOr<Config> LoadIfPresent(const std::filesystem::path& path);

  // These settings, and behind them those of `fallback`.
  Config Over(const Config& fallback) const;
  // These settings, and behind them those of a JSON object in the source code.
  Config WithDefaults(const char* json) const;
  // The object under `key`, or an empty one.
  absl::StatusOr<Config> Section(std::string_view key) const;
  // The objects in the list under `key`.
  absl::StatusOr<std::vector<Config>> Sections(std::string_view key) const;

  // In file order.
  std::vector<std::string> Keys() const;
  bool empty() const { return Keys().empty(); }
  bool Has(std::string_view key) const;
  bool HasText(std::string_view key) const;
  // Whether the key is written at all, if only as null.
  bool Mentions(std::string_view key) const;
  // The first of several spellings that is present, or else the first.
  std::string_view Spelling(std::initializer_list<std::string_view> keys) const;

  // A key without a fallback is required.
  absl::StatusOr<int64_t> Integer(std::string_view key, Range<int64_t> range,
                                  std::optional<int64_t> fallback = std::nullopt) const;
  absl::StatusOr<double> Real(std::string_view key, Range<double> range,
                              std::optional<double> fallback = std::nullopt) const;
  absl::StatusOr<bool> Flag(std::string_view key, bool fallback) const;
  absl::StatusOr<std::string> Text(std::string_view key, std::optional<std::string_view> fallback = std::nullopt) const;
  // A lone value counts as a list of one, and an absent key as an empty list.
  absl::StatusOr<std::vector<int64_t>> Integers(std::string_view key) const;
  absl::StatusOr<std::vector<double>> Reals(std::string_view key, Range<double> range) const;
  absl::StatusOr<std::vector<std::string>> Texts(std::string_view key) const;

  // The value in lower case, which must be one of `supported`. The first of those is the default.
  absl::StatusOr<std::string> Choice(std::string_view key, std::initializer_list<std::string_view> supported) const;
  // An error if the flag is present with the other value.
  absl::Status RequireFlag(std::string_view key, bool supported) const;
  // An error, with `objection`, if the key is present with another value.
  absl::Status RequireInteger(std::string_view key, int64_t expected, std::string_view objection) const;
  // "FILE: KEY is VALUE, but `objection`".
  absl::Status Refuse(std::string_view key, std::string_view objection) const;

 private:
  struct Scope {
    std::shared_ptr<const nlohmann::ordered_json> object;
    std::string prefix;  // "config.json: text_config."
    bool is_default = false;
  };

  const Scope* ScopeOf(std::string_view key) const;
  const nlohmann::ordered_json* Find(std::string_view key) const;
  std::vector<const nlohmann::ordered_json*> Items(std::string_view key) const;
  Config Nested(std::string_view key, const nlohmann::ordered_json& object) const;

  std::vector<Scope> scopes_;
};

}  // namespace vlmc::checkpoint
