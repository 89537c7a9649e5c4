#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace vlmc {

struct WgmmaForm {
  std::string element;
  int64_t width;
  bool a_in_registers;
  bool b_transposed = false;
};

// A struct `name` whose `Multiply` is that instruction. Inline PTX must list each accumulator, so no template can.
std::string DefineWgmma(std::string_view name, const WgmmaForm& form);

}  // namespace vlmc
