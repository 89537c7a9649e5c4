#include "runtime/tokenizer/byte_level.h"

#include <array>
#include <cstdint>

#include "runtime/tokenizer/utf8.h"

namespace vlmc::tokenization {
namespace {

constexpr int kUnprintableBytes = 68;

struct Alphabet {
  std::array<int16_t, 256> code_of_byte;
  std::array<int16_t, 256 + kUnprintableBytes> byte_of_code;  // -1 outside the alphabet.
};

// Visible Latin-1 characters stand for themselves; the other bytes take the codes from 256 up, in order.
constexpr Alphabet kAlphabet = [] {
  Alphabet alphabet{};
  alphabet.byte_of_code.fill(-1);
  int16_t spare = 256;
  for (int16_t byte = 0; byte < 256; ++byte) {
    const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    const int16_t code = visible ? byte : spare++;
    alphabet.code_of_byte[byte] = code;
    alphabet.byte_of_code[code] = byte;
  }
  return alphabet;
}();

}  // namespace

void AppendByteLevelSpelling(std::string_view bytes, std::string& out) {
  for (const char byte : bytes) {
    const int code = kAlphabet.code_of_byte[static_cast<uint8_t>(byte)];
    if (code < 0x80) {
      out.push_back(byte);
    } else {
      AppendCharacter(code, out);
    }
  }
}

void AppendByteLevelBytes(std::string_view token, std::string& out) {
  const size_t start = out.size();
  for (std::string_view rest = token; !rest.empty();) {
    const Character character = FirstCharacter(rest);
    if (character.code >= std::ssize(kAlphabet.byte_of_code) || kAlphabet.byte_of_code[character.code] < 0) {
      out.resize(start);
      out.append(token);
      return;
    }
    out.push_back(static_cast<char>(kAlphabet.byte_of_code[character.code]));
    rest.remove_prefix(character.size);
  }
}

}  // namespace vlmc::tokenization
