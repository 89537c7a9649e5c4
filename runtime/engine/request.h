#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace vlmc {

class Grammar;
struct VisualPrompt;

inline constexpr size_t kMaxStopStrings = 64;
inline constexpr size_t kMaxStopBytes = 1024;
inline constexpr size_t kMaxStopTokens = 1024;
inline constexpr int kMaxPatternTokens = 4096;  // Of an n-gram, or of a pattern that repeats.

struct TokenBias {
  int32_t token;
  float bias;
};

// No run of `size` tokens may occur twice in a reply.
struct NgramBan {
  int size = 0;                 // 0 bans nothing.
  int window = 0;               // If not 0, only runs inside the reply's last so many tokens count.
  std::vector<int32_t> exempt;  // Tokens that are never banned.
};

// A reply ends once its last tokens are one pattern `min_count` times over.
struct RepetitionDetection {
  int max_pattern_size = 0;  // 0 detects nothing.
  int min_pattern_size = 0;  // 0 is as 1.
  int min_count = 0;
};

// Fields have the names and meanings of the API's.
struct SamplingSettings {
  float temperature = 1;
  float top_p = 1;
  int top_k = 0;  // 0 or -1 keeps every token.
  float min_p = 0;
  float repetition_penalty = 1;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  std::vector<TokenBias> logit_bias;
  std::optional<uint64_t> seed;     // The engine draws one if there is none.
  std::optional<int> top_logprobs;  // 0 reports the chosen token's alone.
  int min_tokens = 0;               // Before that many, stop tokens cannot be sampled and stop strings do not count.
  NgramBan no_repeat_ngram;
  RepetitionDetection repetition_detection;
  std::shared_ptr<const Grammar> grammar;
};

// One sequence to generate.
struct Request {
  std::vector<int32_t> prompt;
  std::shared_ptr<const VisualPrompt> visuals;  // The prompt's images and videos, if it has any.
  SamplingSettings sampling;
  std::optional<int> max_tokens;  // By default, the rest of the context.
  std::vector<int32_t> stop_token_ids;
  bool ignore_eos = false;  // Of the model's stop tokens only.
  std::vector<std::string> stop;
  bool include_stop_str_in_output = false;
  bool skip_special_tokens = true;
  std::vector<int32_t> shown_special_tokens;  // Written even so, for a parser of tool calls or reasoning.
  bool starts_text = false;                   // A chat reply does; a completion continues its prompt.
  std::optional<int> prompt_logprobs;  // As `top_logprobs`, for the prompt. It is then not read from the prefix cache.
  int priority = 0;                    // The lowest goes first, and may preempt.
  std::string cache_salt;              // Only requests with the same salt share cached work.
};

enum class FinishReason : uint8_t { kNone, kStop, kLength, kRepetition, kError };

struct TokenLogprob {
  int32_t token;
  float logprob;
};

struct ScoredToken {
  float logprob;
  std::vector<TokenLogprob> top_logprobs;
};

// One generated token, or the error that ends a sequence.
struct Output {
  int index = 0;  // Of the request, among those submitted together.
  int32_t token = 0;
  std::string text;  // What this token released: valid UTF-8, and no part of a stop string.
  float logprob = 0;
  std::vector<TokenLogprob> top_logprobs;
  FinishReason finish = FinishReason::kNone;
  absl::Status error;   // With kError.
  double tower_ms = 0;  // What the sequence's images and videos have taken on the device so far.

  // In a sequence's first output alone.
  int cached_tokens = 0;                     // Of the prompt, found in the prefix cache.
  double queue_ms = 0;                       // From being submitted to being admitted.
  std::vector<ScoredToken> prompt_logprobs;  // If asked for: one for each token of the prompt but the first.
};

// Makes `status` concern one field of a request: its message starts with the field, and FieldOf returns it.
absl::Status InField(std::string_view field, const absl::Status& status);
std::optional<std::string> FieldOf(const absl::Status& status);

template <typename... Parts>
absl::Status InvalidField(std::string_view field, const Parts&... parts) {
  return InField(field, absl::InvalidArgumentError(absl::StrCat(parts...)));
}

// Refuses whatever the scheduler or a kernel could not take.
absl::Status CheckRequest(const Request& request, int vocab_size, int context);

}  // namespace vlmc
