#pragma once

#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tests/codegen/harness.h"

namespace vlmc::test {

// A function of the named inputs, which returns `%y`.
inline std::string Function(const std::vector<std::pair<std::string, std::string>>& inputs, const std::string& type,
                            const std::string& body) {
  std::string arguments;
  for (const auto& [name, input] : inputs) {
    absl::StrAppend(&arguments, arguments.empty() ? "%" : ", %", name, ": ", input, " {vlm.input = \"", name, "\"}");
  }
  return WithRows(absl::StrCat("func.func @f(", arguments, ") -> (", type,
                               R"( {vlm.output = "y"}) attributes {vlm.limits = {rows = 6, joined = 3}} {)", body,
                               "\nreturn %y : ", type, "}"),
                  "rows");
}

inline Call CallFor(int rows, size_t results) {
  return {.sizes = {{"rows", rows}, {"joined", rows / 2}}, .output_bytes = {{"y", results * sizeof(float)}}};
}

}  // namespace vlmc::test
