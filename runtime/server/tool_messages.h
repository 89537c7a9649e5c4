#pragma once

#include "absl/status/status.h"
#include "runtime/tool_calls/reply_syntax.h"
#include "support/json.h"

namespace vlmc {

// Gives the tool calls and results of a conversation the form that the model's template insists on. `messages` has been
// through ReadMessages.
absl::Status AdaptToolMessages(Json& messages, const ReplySyntax& syntax);

}  // namespace vlmc
