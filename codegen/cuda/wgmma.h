#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "codegen/cuda/kernel_builder.h"

namespace vlmc {

struct WgmmaForm {
  std::string element;
  int64_t width;
  bool a_in_registers = false;
  bool b_transposed = false;
};

// A struct `name` whose `Multiply` is that instruction. Inline PTX must list each accumulator, so no template can.
void DefineWgmma(std::string_view name, const WgmmaForm& form, KernelBuilder& kernel);

}  // namespace vlmc
