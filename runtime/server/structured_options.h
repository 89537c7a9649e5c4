#pragma once

#include <optional>

#include "absl/status/statusor.h"
#include "runtime/grammar/grammar_spec.h"
#include "runtime/server/json_body.h"

namespace vlmc {

// Takes `response_format`, `structured_outputs` and the `guided_*` fields of a request's body, of which one at most may
// constrain the reply. Returns nothing for free text.
absl::StatusOr<std::optional<GrammarSpec>> ReadStructuredOptions(FieldReader& body);

}  // namespace vlmc
