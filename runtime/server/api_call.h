#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/server/media_links.h"
#include "runtime/server/served_model.h"
#include "runtime/server/tool_options.h"

namespace vlmc {

inline constexpr int kMaxChoices = 1024;                // Prompts times `n`.
inline constexpr int64_t kMaxPromptLogprobs = 1 << 23;  // Of all choices, alternatives included.

enum class Endpoint : uint8_t { kChat, kCompletions, kTokenize, kDetokenize };

// How the client wants its answer.
struct ReplyFormat {
  Endpoint endpoint;
  int n = 1;
  bool stream = false;
  bool include_usage = false;
  bool continuous_usage = false;
  std::optional<int> logprobs;  // Both count the alternatives to each token.
  std::optional<int> prompt_logprobs;
  bool echo = false;
  bool prompt_only = false;  // `max_tokens` was 0. The engine's one token is left out.
  bool token_ids = false;
  bool tokens_as_ids = false;
  bool token_strings = false;  // For /tokenize.
  bool include_reasoning = true;
  bool calls_are_finish_reason = true;
};

struct ChatDraft {
  Json variables;  // The template's.
  bool continues_reply = false;
  ToolOptions tools;
};

struct EchoedPrompt {
  std::vector<int32_t> tokens;
  std::string text;  // With `echo` alone.
};

// A request's body, read and checked. A chat's images and videos have yet to be fetched, and its prompt to be made.
struct CallDraft {
  ReplyFormat format;
  Request shared;  // What all its choices have in common.
  std::optional<GrammarSpec> grammar;
  std::vector<EchoedPrompt> prompts;  // Or else a chat.
  std::optional<ChatDraft> chat;
  std::vector<MediaLink> links;
  std::map<std::string, std::string> client_names;  // Of the fields that the engine calls something else.
};

struct ApiCall {
  ReplyFormat format;
  std::vector<Request> requests;      // One for each choice, in order.
  int64_t prompt_tokens = 0;          // A prompt counts once, whatever `n` is.
  std::vector<EchoedPrompt> prompts;  // Only if the reply tells of them.
  std::vector<MediaReport> media;
  std::shared_ptr<const ReplyRules> rules;  // Null if the replies are plain text.
};

// The errors of all these name the field as the client wrote it.
absl::StatusOr<CallDraft> ReadCall(Endpoint endpoint, std::string_view body, const ServedModel& model);
// For a body that has been parsed.
absl::StatusOr<CallDraft> ReadParsedCall(Endpoint endpoint, Json body, const ServedModel& model);
// `media` is what the draft's links hold.
absl::StatusOr<ApiCall> FinishCall(CallDraft draft, std::vector<Media> media, const ServedModel& model,
                                   StageTimes& times, const std::atomic<bool>& cancel);

// The parts of those that the tokenizer's routes share.
absl::Status ReadModelName(FieldReader& fields, const ServedModel& model);
absl::StatusOr<Prompt> EncodeChat(Json variables, std::vector<Media> media, const ServedModel& model, StageTimes& times,
                                  const std::atomic<bool>& cancel);

}  // namespace vlmc
