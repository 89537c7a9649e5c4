#pragma once

#include <atomic>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/server/api_call.h"

namespace vlmc {

// POST /tokenize takes two steps, like a chat: ReadCall with Endpoint::kTokenize, and then this in place of FinishCall.
// `media` is what the draft's links hold. Returns the response's body.
absl::StatusOr<std::string> FinishTokenize(CallDraft draft, std::vector<Media> media, const ServedModel& model,
                                           StageTimes& times, const std::atomic<bool>& cancel);

// POST /detokenize, from body to body.
absl::StatusOr<std::string> Detokenize(std::string_view body, const ServedModel& model);

}  // namespace vlmc
