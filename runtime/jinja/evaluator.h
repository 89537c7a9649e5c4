#pragma once

#include <span>
#include <string>

#include "runtime/jinja/ast.h"
#include "runtime/jinja/builtins.h"

namespace vlmc::jinja {

// Of two variables with one name, the later counts.
std::string RenderProgram(Context& context, const Program& program, std::span<const Keyword> variables);

}  // namespace vlmc::jinja
