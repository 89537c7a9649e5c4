#include "runtime/jinja/text.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstdint>

namespace vlmc::jinja {
namespace {

bool IsContinuation(char byte) { return (static_cast<uint8_t>(byte) & 0xC0) == 0x80; }

Character Decode(std::string_view bytes) {
  if (bytes.size() == 1 && static_cast<uint8_t>(bytes[0]) < 0x80) return {static_cast<char32_t>(bytes[0]), bytes};
  int32_t code = 0;
  const auto used = utf8proc_iterate(reinterpret_cast<const uint8_t*>(bytes.data()), std::ssize(bytes), &code);
  return {used == std::ssize(bytes) ? static_cast<char32_t>(code) : kMalformed, bytes};
}

utf8proc_category_t Category(char32_t code) { return utf8proc_category(static_cast<int32_t>(code)); }

std::string Recode(const Character& character, int32_t (*map)(int32_t)) {
  if (character.code == kMalformed) return std::string(character.bytes);
  return Encode(static_cast<char32_t>(map(static_cast<int32_t>(character.code))));
}

}  // namespace

Character TakeFirst(std::string_view& text) {
  size_t size = 1;
  while (size < text.size() && IsContinuation(text[size])) ++size;
  const Character first = Decode(text.substr(0, size));
  text.remove_prefix(size);
  return first;
}

Character TakeLast(std::string_view& text) {
  size_t start = text.size() - 1;
  while (start > 0 && IsContinuation(text[start])) --start;
  const Character last = Decode(text.substr(start));
  text = text.substr(0, start);
  return last;
}

size_t CountCharacters(std::string_view text) {
  return text.empty() ? 0 : text.size() - std::ranges::count_if(text.substr(1), IsContinuation);
}

std::string Encode(char32_t code) {
  uint8_t bytes[4];
  return {bytes, bytes + utf8proc_encode_char(static_cast<int32_t>(code), bytes)};
}

bool IsSpace(char32_t code) {
  return IsLineBreak(code) || code == '\t' || code == 0x1F || Category(code) == UTF8PROC_CATEGORY_ZS;
}

bool IsLineBreak(char32_t code) {
  return (code >= '\n' && code <= '\r') || (code >= 0x1C && code <= 0x1E) || code == 0x85 || code == 0x2028 ||
         code == 0x2029;
}

bool IsPrintable(char32_t code) {
  const utf8proc_category_t category = Category(code);
  return code == ' ' || code == kMalformed || (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_SO);
}

bool IsLetter(char32_t code) {
  return Category(code) >= UTF8PROC_CATEGORY_LU && Category(code) <= UTF8PROC_CATEGORY_LO;
}

bool IsDigit(char32_t code) { return Category(code) == UTF8PROC_CATEGORY_ND; }
bool IsUpper(char32_t code) { return Category(code) == UTF8PROC_CATEGORY_LU; }
bool IsLower(char32_t code) { return Category(code) == UTF8PROC_CATEGORY_LL; }

std::string ToUpper(const Character& character) {
  return character.code == U'ß' ? "SS" : Recode(character, utf8proc_toupper);
}

std::string ToLower(const Character& character) { return Recode(character, utf8proc_tolower); }

}  // namespace vlmc::jinja
