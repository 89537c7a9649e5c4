#pragma once

#include <string_view>

#include "runtime/jinja/ast.h"

namespace vlmc::jinja {

Program ParseProgram(std::string_view source);

}  // namespace vlmc::jinja
