#pragma once

#include <optional>
#include <string_view>

#include "runtime/jinja/value.h"

namespace vlmc::jinja {

// Python's `str` and `repr`.
String ToString(Context& context, const Value& value);
String ToRepr(Context& context, const Value& value);

// The options of Python's `json.dumps`.
struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<std::string_view> indent;
  std::string_view item_separator = ", ";
  std::string_view key_separator = ": ";
};

String ToJson(Context& context, const Value& value, const JsonStyle& style);

}  // namespace vlmc::jinja
