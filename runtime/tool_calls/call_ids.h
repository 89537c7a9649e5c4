#pragma once

#include <string>
#include <string_view>

#include "runtime/tool_calls/reply_syntax.h"

namespace vlmc {

// A random id that the format's templates accept.
std::string NewCallId(CallFormat format);

// `id` if the format's templates accept it, or else a digest of it that they do. Equal ids stay equal, so calls still
// match their results, and prompts the prefix cache.
std::string AcceptedCallId(std::string_view id, CallFormat format);

}  // namespace vlmc
