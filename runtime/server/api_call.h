#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/server/media_links.h"
#include "runtime/server/served_model.h"

namespace vlmc {

inline constexpr int kMaxChoices = 1024;  // Prompts times `n`.

enum class Endpoint : uint8_t { kChat, kCompletions, kTokenize };

// How the client wants its answer.
struct ReplyFormat {
  Endpoint endpoint;
  bool stream = false;
  bool include_usage = false;
  bool continuous_usage = false;
  bool logprobs = false;
  bool token_ids = false;
};

// A request's body, read and checked. A chat's images and videos have yet to be fetched, and its prompt to be made.
struct CallDraft {
  ReplyFormat format;
  Request shared;  // What all its choices have in common.
  int n = 1;
  std::vector<Prompt> prompts;
  Json chat_variables;
  std::vector<MediaLink> links;
  std::map<std::string, std::string> client_names;  // Of the fields that the engine calls something else.
};

struct ApiCall {
  ReplyFormat format;
  std::vector<Request> requests;  // One for each choice, in order.
  int64_t prompt_tokens = 0;      // A prompt counts once, whatever `n` is.
  std::vector<MediaReport> media;
};

// The errors of both name the field as the client wrote it.
absl::StatusOr<CallDraft> ReadCall(Endpoint endpoint, std::string_view body, const ServedModel& model);
// For a body that has been parsed.
absl::StatusOr<CallDraft> ReadParsedCall(Endpoint endpoint, Json body, const ServedModel& model);
// `media` is what the draft's links hold.
absl::StatusOr<ApiCall> FinishCall(CallDraft draft, std::vector<Media> media, const ServedModel& model,
                                   StageTimes& times, const std::atomic<bool>& cancel);

}  // namespace vlmc
