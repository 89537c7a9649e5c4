#pragma once

#include <string_view>

namespace vlmc {

struct PageFile {
  std::string_view type;
  std::string_view text;
};

extern const PageFile kPageMarkup;
extern const PageFile kPageScript;

// Even if text were to become markup, it could run no script and reach no other host.
inline constexpr std::string_view kPagePolicy =
    "default-src 'none'; script-src 'self'; connect-src 'self'; img-src data:; style-src 'unsafe-inline'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

}  // namespace vlmc
