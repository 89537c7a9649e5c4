#pragma once

#include "absl/status/status.h"
#include "runtime/engine/request.h"
#include "runtime/server/json_body.h"

namespace vlmc {

// Takes the settings that a server may have defaults for, from a request or a generation config.
absl::Status ReadSamplingDefaults(FieldReader& fields, SamplingSettings& sampling);

// Takes those and the other fields of both endpoints that go to the engine as they are. CheckRequest checks the ranges.
absl::Status ReadGenerationFields(FieldReader& fields, Request& request);

// Takes the fields that cannot change a result, and refuses those that ask for what the server cannot do.
absl::Status RefuseUnsupportedFields(FieldReader& fields);

}  // namespace vlmc
