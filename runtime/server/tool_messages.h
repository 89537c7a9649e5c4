#pragma once

#include "absl/status/status.h"
#include "runtime/tool_calls/reply_syntax.h"
#include "support/json.h"

namespace vlmc {

// Checks the `tool_calls` and `tool_call_id` of messages, and makes them what the model's template takes: arguments
// become objects, and ids get the form that it wants. `messages` is an array of objects, each with a `role` and with no
// empty `tool_calls`.
absl::Status AdaptToolMessages(Json& messages, const ReplySyntax& syntax);

}  // namespace vlmc
