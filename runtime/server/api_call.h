#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/engine/engine.h"
#include "runtime/engine/prompter.h"

namespace vlmc {

inline constexpr int kMaxChoices = 1024;  // Prompts times `n`.

struct ServedModel {
  std::vector<std::string> names;  // Responses give the first.
  const Prompter* prompter;
  Engine* engine;
};

enum class Endpoint : uint8_t { kChat, kCompletions };

// How the client wants its answer.
struct ReplyFormat {
  Endpoint endpoint;
  bool stream = false;
  bool include_usage = false;
  bool continuous_usage = false;
  bool logprobs = false;
  bool token_ids = false;
};

struct ApiCall {
  ReplyFormat format;
  std::vector<Request> requests;  // One for each choice, in order.
  int64_t prompt_tokens = 0;      // A prompt counts once, whatever `n` is.
};

// Reads a request's body, checks it, and tokenizes its prompts. Errors name the field as the client wrote it.
absl::StatusOr<ApiCall> ReadApiCall(Endpoint endpoint, std::string_view body, const ServedModel& model);

}  // namespace vlmc
