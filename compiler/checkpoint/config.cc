#include "compiler/checkpoint/config.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "compiler/checkpoint/files.h"
#include "support/json.h"
#include "support/status.h"

namespace vlmc::checkpoint {
namespace {

// Writers turn 4096 into 4096.0, so a float may be an integer too.
std::optional<int64_t> AsInteger(const Json& value) {
  if (!value.is_number()) return std::nullopt;
  const auto number = value.get<double>();
  if (number != std::floor(number) || std::abs(number) > 0x1p53) return std::nullopt;
  return static_cast<int64_t>(number);
}

// In ASCII, so that look-alike and invisible characters show.
std::string Abbreviate(const Json& value) { return Excerpt(value.dump(-1, ' ', /*ensure_ascii=*/true)); }

}  // namespace

absl::StatusOr<Config> Config::Load(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadText(path));
  absl::StatusOr<Json> root = ParseJson(text);
  RETURN_IF_ERROR(InContext(path.string(), root.status()));
  if (!root->is_object()) return Invalid(path.string(), ": expected a JSON object, but found ", Abbreviate(*root));
  Config config;
  config.scopes_.push_back({std::make_shared<const Json>(*std::move(root)), path.string() + ": "});
  return config;
}

absl::StatusOr<Config> Config::LoadIfPresent(const std::filesystem::path& path) {
  return IsPresent(path) ? Load(path) : Config();
}

Config Config::Over(const Config& fallback) const {
  Config both = *this;
  both.scopes_.insert(both.scopes_.end(), fallback.scopes_.begin(), fallback.scopes_.end());
  return both;
}

Config Config::WithDefaults(const char* json) const {
  Config both = *this;
  both.scopes_.push_back(
      {std::make_shared<const Json>(Json::parse(json)), scopes_.empty() ? "" : scopes_.front().prefix, true});
  return both;
}

absl::StatusOr<Config> Config::Section(std::string_view key) const {
  const Json* value = Find(key);
  if (value == nullptr) return Config();
  if (!value->is_object()) return Refuse(key, "an object is expected");
  return Nested(key, *value);
}

absl::StatusOr<std::vector<Config>> Config::Sections(std::string_view key) const {
  std::vector<Config> sections;
  for (const Json* item : Items(key)) {
    if (!item->is_object()) return Refuse(key, "a list of objects is expected");
    sections.push_back(Nested(key, *item));
  }
  return sections;
}

std::vector<std::string> Config::Keys() const {
  std::vector<std::string> keys;
  for (const Scope& scope : scopes_) {
    for (const auto& item : scope.object->items()) keys.push_back(item.key());
  }
  return keys;
}

bool Config::Has(std::string_view key) const { return Find(key) != nullptr; }

bool Config::HasText(std::string_view key) const { return Has(key) && Find(key)->is_string(); }

bool Config::Mentions(std::string_view key) const {
  return std::ranges::any_of(scopes_, [&](const Scope& scope) { return scope.object->contains(key); });
}

std::string_view Config::Spelling(std::initializer_list<std::string_view> keys) const {
  const auto* found = std::ranges::find_if(keys, [&](std::string_view key) { return Has(key); });
  return found == keys.end() ? *keys.begin() : *found;
}

absl::StatusOr<int64_t> Config::Integer(std::string_view key, Range<int64_t> range,
                                        std::optional<int64_t> fallback) const {
  const Json* value = Find(key);
  if (value == nullptr && fallback) return *fallback;
  const std::optional<int64_t> number = value == nullptr ? std::nullopt : AsInteger(*value);
  if (number && range.least <= *number && *number <= range.most) return *number;
  return Refuse(key, absl::StrCat("an integer from ", range.least, " to ", range.most, " is expected"));
}

absl::StatusOr<double> Config::Real(std::string_view key, Range<double> range, std::optional<double> fallback) const {
  const Json* value = Find(key);
  if (value == nullptr && fallback) return *fallback;
  if (value != nullptr && value->is_number()) {
    const auto number = value->get<double>();
    if (range.least <= number && number <= range.most) return number;
  }
  return Refuse(key, absl::StrCat("a number from ", range.least, " to ", range.most, " is expected"));
}

absl::StatusOr<bool> Config::Flag(std::string_view key, bool fallback) const {
  const Json* value = Find(key);
  if (value == nullptr) return fallback;
  if (!value->is_boolean()) return Refuse(key, "true or false is expected");
  return value->get<bool>();
}

absl::StatusOr<std::string> Config::Text(std::string_view key, std::optional<std::string_view> fallback) const {
  if (!Has(key) && fallback) return std::string(*fallback);
  if (!HasText(key)) return Refuse(key, "a string is expected");
  return Find(key)->get<std::string>();
}

absl::StatusOr<std::vector<int64_t>> Config::Integers(std::string_view key) const {
  std::vector<int64_t> numbers;
  for (const Json* item : Items(key)) {
    const std::optional<int64_t> number = AsInteger(*item);
    if (!number) return Refuse(key, "a list of integers is expected");
    numbers.push_back(*number);
  }
  return numbers;
}

absl::StatusOr<std::vector<double>> Config::Reals(std::string_view key, Range<double> range) const {
  std::vector<double> numbers;
  for (const Json* item : Items(key)) {
    if (!item->is_number() || item->get<double>() < range.least || item->get<double>() > range.most) {
      return Refuse(key, absl::StrCat("numbers from ", range.least, " to ", range.most, " are expected"));
    }
    numbers.push_back(item->get<double>());
  }
  return numbers;
}

absl::StatusOr<std::vector<std::string>> Config::Texts(std::string_view key) const {
  std::vector<std::string> texts;
  for (const Json* item : Items(key)) {
    if (!item->is_string()) return Refuse(key, "a list of strings is expected");
    texts.push_back(item->get<std::string>());
  }
  return texts;
}

absl::StatusOr<std::string> Config::Choice(std::string_view key,
                                           std::initializer_list<std::string_view> supported) const {
  ASSIGN_OR_RETURN(std::string choice, Text(key, *supported.begin()));
  absl::AsciiStrToLower(&choice);
  if (std::ranges::find(supported, choice) != supported.end()) return choice;
  return Refuse(key, absl::StrCat("vlmc supports only ", absl::StrJoin(supported, ", ")));
}

absl::Status Config::RequireFlag(std::string_view key, bool supported) const {
  ASSIGN_OR_RETURN(const bool flag, Flag(key, supported));
  return flag == supported ? absl::OkStatus() : Refuse(key, "vlmc does not support that");
}

absl::Status Config::RequireInteger(std::string_view key, int64_t expected, std::string_view objection) const {
  return Integer(key, {expected, expected}, expected).ok() ? absl::OkStatus() : Refuse(key, objection);
}

absl::Status Config::Refuse(std::string_view key, std::string_view objection) const {
  if (const Scope* scope = ScopeOf(key)) {
    return Invalid(scope->prefix, key, " is ", Abbreviate(*Find(key)), scope->is_default ? " by default" : "", ", but ",
                   objection);
  }
  return Invalid(scopes_.empty() ? "" : scopes_.front().prefix, key, " is missing, but ", objection);
}

const Config::Scope* Config::ScopeOf(std::string_view key) const {
  for (const Scope& scope : scopes_) {
    const auto found = scope.object->find(key);
    if (found != scope.object->end() && !found->is_null()) return &scope;
  }
  return nullptr;
}

const Json* Config::Find(std::string_view key) const {
  const Scope* scope = ScopeOf(key);
  return scope == nullptr ? nullptr : &*scope->object->find(key);
}

std::vector<const Json*> Config::Items(std::string_view key) const {
  const Json* value = Find(key);
  if (value == nullptr) return {};
  if (!value->is_array()) return {value};
  std::vector<const Json*> items;
  for (const Json& item : *value) items.push_back(&item);
  return items;
}

Config Config::Nested(std::string_view key, const Json& object) const {
  const Scope& parent = *ScopeOf(key);
  Config nested;
  nested.scopes_.push_back(
      {std::shared_ptr<const Json>(parent.object, &object), absl::StrCat(parent.prefix, key, ".")});
  return nested;
}

}  // namespace vlmc::checkpoint
