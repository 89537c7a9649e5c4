#pragma once

#include <stdexcept>
#include <string>

#include "absl/strings/str_cat.h"

// Nearly every operation on a value can fail, and a template cannot recover from any failure. So failures unwind to
// ChatTemplate, which turns them into a Status. No exception leaves this library.
namespace vlmc::jinja {

struct SyntaxError : std::runtime_error {
  SyntaxError(int line, const std::string& message) : std::runtime_error(message), line(line) {}
  int line;
};

// Its line is the one that the Context has reached.
struct RenderError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The template called raise_exception.
struct Refusal : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <typename... Parts>
[[noreturn]] void FailAt(int line, const Parts&... parts) {
  throw SyntaxError(line, absl::StrCat(parts...));
}

template <typename... Parts>
[[noreturn]] void Fail(const Parts&... parts) {
  throw RenderError(absl::StrCat(parts...));
}

}  // namespace vlmc::jinja
