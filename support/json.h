#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "nlohmann/json.hpp"

namespace vlmc {

// Keeps keys in file order, which templates and GPTQ's `dynamic` rules depend on. Looking a key up is linear, so read
// large maps (a vocabulary, a tensor index) as `nlohmann::json` or through a SAX handler.
using Json = nlohmann::ordered_json;

inline constexpr int kMaxJsonDepth = 128;

// Parses `text`, which may start with a byte-order mark. Nesting beyond kMaxJsonDepth is refused.
absl::StatusOr<Json> ParseJson(std::string_view text);

}  // namespace vlmc
