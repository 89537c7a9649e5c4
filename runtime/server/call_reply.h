#pragma once

#include "absl/status/status.h"
#include "runtime/server/api_call.h"
#include "runtime/server/caller.h"

namespace vlmc {

// Submits the call and carries its outputs to the caller, who is left to be told of an error that this returns.
absl::Status SubmitAndReply(ApiCall call, const Caller& caller, const ServedModel& model);

}  // namespace vlmc
