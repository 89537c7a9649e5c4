#pragma once

#include <string>
#include <string_view>

// Byte-level vocabularies spell each byte as one printable character: a space is "Ġ".
namespace vlmc::tokenization {

void AppendByteLevelSpelling(std::string_view bytes, std::string& out);

// The reverse. A token with a character outside the alphabet, as an added token may have, stands for itself.
void AppendByteLevelBytes(std::string_view token, std::string& out);

}  // namespace vlmc::tokenization
