#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace vlmc::jinja {

struct Token {
  // A symbol is an operator, a bracket or one of the tag delimiters {{ }} {% %}.
  enum class Kind : uint8_t { kText, kSymbol, kName, kString, kInteger, kFloat, kEnd };

  Kind kind;
  int line;
  // A string has its escapes resolved, and a number has no underscores.
  std::string text;
};

// Applies whitespace control, with trim_blocks and lstrip_blocks on, and drops comments. The last token is kEnd.
std::vector<Token> Tokenize(std::string_view source);

}  // namespace vlmc::jinja
