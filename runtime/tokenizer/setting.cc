#include "runtime/tokenizer/setting.h"

#include "support/json.h"
#include "support/status.h"

namespace vlmc::tokenization {

Setting Setting::operator[](std::string_view key) const {
  static const nlohmann::json kAbsent;
  const auto member = value_->find(key);
  return {member == value_->end() ? kAbsent : *member, absl::StrCat(path_, path_.empty() ? "" : ".", key)};
}

bool Setting::IsNull() const { return value_->is_null(); }

bool Setting::Is(std::string_view text) const {
  return value_->is_string() && value_->get_ref<const std::string&>() == text;
}

bool Setting::Is(int64_t number) const { return *value_ == number; }

absl::StatusOr<std::string_view> Setting::Text() const {
  if (!value_->is_string()) return Unsupported("a string");
  return value_->get_ref<const std::string&>();
}

absl::StatusOr<bool> Setting::Flag(bool if_null) const {
  if (IsNull()) return if_null;
  if (!value_->is_boolean()) return Unsupported("true or false");
  return value_->get<bool>();
}

absl::StatusOr<int32_t> Setting::Id(int32_t vocabulary_size) const {
  if (!value_->is_number_unsigned() || value_->get<uint64_t>() >= static_cast<uint64_t>(vocabulary_size)) {
    return Unsupported(absl::StrCat("an id from 0 to ", vocabulary_size - 1));
  }
  return value_->get<int32_t>();
}

absl::StatusOr<std::vector<Setting>> Setting::Items() const {
  if (!IsNull() && !value_->is_array()) return Unsupported("a list");
  std::vector<Setting> items;
  for (const nlohmann::json& item : *value_) items.push_back({item, absl::StrCat(path_, "[", items.size(), "]")});
  return items;
}

absl::StatusOr<std::vector<Setting>> Setting::Steps(std::string_view key) const {
  std::vector<Setting> steps;
  if (IsNull()) return steps;
  if (!(*this)["type"].Is("Sequence")) return std::vector{*this};
  ASSIGN_OR_RETURN(const std::vector<Setting> items, (*this)[key].Items());
  for (const Setting& item : items) {
    ASSIGN_OR_RETURN(const std::vector<Setting> inner, item.Steps(key));
    steps.insert(steps.end(), inner.begin(), inner.end());
  }
  constexpr size_t kMaxSteps = 32;
  if (steps.size() > kMaxSteps) return (*this)[key].Unsupported(absl::StrCat("a list of up to ", kMaxSteps, " steps"));
  return steps;
}

absl::Status Setting::RequireText(std::string_view text) const {
  return Is(text) ? absl::OkStatus() : Unsupported(absl::StrCat("\"", text, "\""));
}

absl::Status Setting::RequireFlag(bool flag, bool if_null) const {
  ASSIGN_OR_RETURN(const bool found, Flag(if_null));
  return found == flag ? absl::OkStatus() : Unsupported(flag ? "true" : "false");
}

absl::Status Setting::Unsupported(std::string_view supported) const {
  const std::string found = IsNull() ? "missing" : Excerpt(value_->dump(-1, ' ', /*ensure_ascii=*/true));
  return Invalid(path_, " is ", found, ", but only ", supported, " is supported");
}

}  // namespace vlmc::tokenization
