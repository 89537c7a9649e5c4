#pragma once

#include <cstddef>
#include <string>
#include <string_view>

// Python's view of text, on UTF-8. A malformed sequence is one character, and its bytes pass through unchanged.
namespace vlmc::jinja {

inline constexpr char32_t kMalformed = 0x110000;

struct Character {
  char32_t code;
  std::string_view bytes;
};

// These remove one character from `text`, which is not empty.
Character TakeFirst(std::string_view& text);
Character TakeLast(std::string_view& text);

size_t CountCharacters(std::string_view text);
std::string Encode(char32_t code);

bool IsSpace(char32_t code);
bool IsLineBreak(char32_t code);
bool IsPrintable(char32_t code);
bool IsLetter(char32_t code);
bool IsDigit(char32_t code);
bool IsUpper(char32_t code);
bool IsLower(char32_t code);

// One character to one, apart from ß.
std::string ToUpper(const Character& character);
std::string ToLower(const Character& character);

template <typename Predicate>
std::string_view StripLeft(std::string_view text, Predicate strips) {
  for (std::string_view rest = text; !rest.empty() && strips(TakeFirst(rest).code);) text = rest;
  return text;
}

template <typename Predicate>
std::string_view StripRight(std::string_view text, Predicate strips) {
  for (std::string_view rest = text; !rest.empty() && strips(TakeLast(rest).code);) text = rest;
  return text;
}

}  // namespace vlmc::jinja
