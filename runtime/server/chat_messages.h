#pragma once

#include "absl/status/statusor.h"
#include "support/json.h"

namespace vlmc {

// Checks the API's `messages` and rewrites them as text-only chat templates expect: each `content` is one string.
absl::StatusOr<Json> ReadMessages(Json messages);

}  // namespace vlmc
