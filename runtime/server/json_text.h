#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "support/json.h"

// For JSON that is written straight as text, since building a tree for each token of a stream costs too much.
namespace vlmc {

// `text` is valid UTF-8.
inline void AppendString(std::string_view text, std::string& json) {
  const auto needs_escape = [](unsigned char byte) { return byte < ' ' || byte == '"' || byte == '\\'; };
  std::ranges::any_of(text, needs_escape) ? absl::StrAppend(&json, WriteJson(text))
                                          : absl::StrAppend(&json, "\"", text, "\"");
}

// Ends an array or object, each of whose members was written with a comma after it.
inline void CloseList(char bracket, std::string& json) {
  if (json.ends_with(',')) json.pop_back();
  json += bracket;
}

}  // namespace vlmc
