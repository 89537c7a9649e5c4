#pragma once

#include <cstddef>

#include "absl/strings/ascii.h"

namespace vlmc {

// Finds where a JSON value ends, by its quotes and brackets alone: a model's flawed JSON still has an extent.
class ValueExtent {
 public:
  // False for the first character that is not part of the value.
  bool Take(char character) {
    if (in_string_) {
      in_string_ = escaped_ || character != '"';
      escaped_ = !escaped_ && character == '\\';
      return true;
    }
    const bool opens = character == '{' || character == '[';
    if (depth_ == 0 && (begun_ || !(opens || character == '"'))) {
      word_ = (word_ || !begun_) && absl::ascii_isalnum(character);
      begun_ |= word_;
      return word_;
    }
    if (character == '<') return false;  // A closing tag, after too few closing brackets.
    begun_ = true;
    in_string_ = character == '"';
    if (opens) ++depth_;
    if (character == '}' || character == ']') --depth_;
    return true;
  }

  bool whole() const { return begun_ && depth_ == 0 && !in_string_; }

 private:
  size_t depth_ = 0;
  bool begun_ = false;
  bool word_ = false;  // Such as null.
  bool in_string_ = false;
  bool escaped_ = false;
};

}  // namespace vlmc
