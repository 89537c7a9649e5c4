#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace vlmc {

inline constexpr size_t kMaxRegexDepth = 100;

enum class RegexUse : uint8_t { kText, kJsonString };

// Rewrites a regex of JavaScript or Python so that XGrammar reads it as they do, or refuses it. On its own, XGrammar
// ignores anchors and lookahead, lets a dot match a line's end, and overflows the stack on deep groups.
absl::StatusOr<std::string> RewriteRegex(std::string_view regex, RegexUse use);

}  // namespace vlmc
