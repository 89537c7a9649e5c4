#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "runtime/engine/loaded_model.h"

namespace vlmc {

struct ReplyOptions {
  std::optional<int> max_tokens;
  std::optional<float> temperature;
  std::optional<uint64_t> seed;
};

absl::StatusOr<std::string> ReadPrompt(const std::string& path);

// Streams the answer to stdout. The prompt goes through the chat template if the model has one.
absl::Status AnswerPrompt(const LoadedModel& model, const std::string& prompt, const ReplyOptions& options);

// Answers each line of stdin as the next turn of one conversation.
absl::Status Chat(const LoadedModel& model, const ReplyOptions& options);

}  // namespace vlmc
