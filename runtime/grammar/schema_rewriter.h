#pragma once

#include "absl/status/statusor.h"
#include "support/json.h"

namespace vlmc {

// Rewrites a JSON schema in the part of the standard that XGrammar enforces, or says why it cannot. Every value that
// matches the result matches `schema`. `additional_properties` is as in GrammarSpec. Run it within work limits.
absl::StatusOr<Json> RewriteSchema(const Json& schema, bool additional_properties);

}  // namespace vlmc
