#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "utf8proc.h"

namespace vlmc::tokenization {

inline bool IsContinuationByte(char byte) { return (static_cast<uint8_t>(byte) & 0xC0) == 0x80; }

struct Character {
  int32_t code;
  size_t size;
};

// The first character of `text`, which must be valid UTF-8 and not empty.
inline Character FirstCharacter(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return {lead, 1};
  const size_t size = 2 + static_cast<size_t>(lead >= 0xE0) + static_cast<size_t>(lead >= 0xF0);
  int32_t code = lead & (0x7F >> size);
  for (size_t i = 1; i < size; ++i) code = (code << 6) | (text[i] & 0x3F);
  return {code, size};
}

// Where the last character of valid, non-empty `text` starts.
inline size_t LastCharacterOffset(std::string_view text) {
  size_t offset = text.size() - 1;
  while (IsContinuationByte(text[offset])) --offset;
  return offset;
}

inline void AppendCharacter(int32_t code, std::string& text) {
  utf8proc_uint8_t bytes[4];
  text.append(reinterpret_cast<const char*>(bytes), utf8proc_encode_char(code, bytes));
}

struct Utf8Scan {
  size_t valid;       // Leading bytes that are whole characters.
  size_t broken;      // Bytes after those that one U+FFFD stands for; 0 if all is valid.
  bool may_complete;  // The broken bytes end the input, and more could make them a character.
};

Utf8Scan ScanUtf8(std::string_view bytes);

// Unicode normalization form C of valid UTF-8, in O(n log n) however many marks pile up.
std::string ToNfc(std::string_view text);

}  // namespace vlmc::tokenization
