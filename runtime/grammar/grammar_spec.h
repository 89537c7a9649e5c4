#pragma once

#include <cstdint>
#include <string>

namespace vlmc {

// What a reply must look like, before it is compiled.
struct GrammarSpec {
  enum class Kind : uint8_t {
    kJsonObject,  // Any object; there is no text.
    kJsonSchema,
    kRegex,
    kChoice,  // The text is a JSON array of strings.
    kEbnf,    // GBNF, starting at the rule `root`.
    // XGrammar's {"type": "structural_tag", "format": ...}. Strings never match a special token: to require one, such
    // as [TOOL_CALLS], write {"type": "token", "token": ID}.
    kStructuralTag,
  };

  Kind kind = Kind::kJsonObject;
  std::string text;
  std::string field;  // Of the request, for errors to name.

  bool any_whitespace = true;         // If not, JSON is on one line, with ", " and ": ".
  bool additional_properties = true;  // If not, an object with `properties` gets no others, whatever its schema says.

  // If `reasoning_end` is not empty, the reply is free up to the end of that text, such as "</think>".
  std::string reasoning_end;
  // If the model may also answer at once, what it opens its reasoning with. Empty if the prompt has opened it.
  std::string reasoning_start;
};

}  // namespace vlmc
