#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "runtime/jinja/value.h"

// The string operations that operators, filters and methods share.
namespace vlmc::jinja {

enum class Side : uint8_t { kLeft, kRight, kBoth };

enum class Case : uint8_t {
  kLower,
  kUpper,
  kCapitalized,
  kTitleMethod,  // a word is a run of cased letters
  kTitleFilter,  // a word follows whitespace, a hyphen or an opening bracket
};

// Byte offsets, or npos.
size_t Find(Context& context, std::string_view text, std::string_view part);
size_t FindLast(Context& context, std::string_view text, std::string_view part);

// `characters` is a string, or none for whitespace.
String Strip(Context& context, const String& string, const Value& characters, Side side);
String ChangeCase(Context& context, const String& string, Case wanted);
// A negative `count` replaces all.
String Replace(Context& context, std::string_view text, std::string_view from, std::string_view to, int64_t count);
List SplitLines(Context& context, std::string_view text, bool keep_ends);
// Leaves a safe string as it is.
String EscapeHtml(Context& context, const String& string);

}  // namespace vlmc::jinja
