#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/engine/request.h"
#include "runtime/tokenizer/tokenizer.h"

namespace vlmc {

// Tokens serve as keys, so those that are not whole characters are spelled out, as OpenAI does. One with no text, and
// any if `tokenizer` is null, is "token_id:N".
std::string TokenName(const Tokenizer* tokenizer, int32_t token);

// Writes one choice's log-probabilities as JSON text, in each of the API's three shapes.
class LogprobText {
 public:
  LogprobText(const Tokenizer* tokenizer, bool names_are_ids)
      : tokenizer_(tokenizer), namer_(names_are_ids ? nullptr : tokenizer) {}

  // A chat's `logprobs`.
  void AppendChat(std::span<const Output> outputs, std::string& json) const;

  struct Echo {
    std::string_view text;
    std::span<const int32_t> tokens;
    std::span<const ScoredToken> scores;  // Of all tokens but the first.
  };
  // A completion's `logprobs`, with at most `top` alternatives to each token. Offsets go on from the last call's.
  void AppendCompletion(const Echo& echo, std::span<const Output> outputs, int top, std::string& json);

  // vLLM's `prompt_logprobs`.
  void AppendPrompt(const Echo& prompt, int top, std::string& json) const;

 private:
  std::string_view Bytes(int32_t token) const { return tokenizer_ == nullptr ? "" : tokenizer_->TokenBytes(token); }
  void AppendChatEntry(TokenLogprob entry, std::string& json) const;
  void AppendAlternatives(TokenLogprob chosen, std::span<const TokenLogprob> others, std::string& json) const;
  std::string_view TakeSpelling(int32_t token, std::string_view& text) const;

  const Tokenizer* tokenizer_;
  const Tokenizer* namer_;
  int64_t text_offset_ = 0;  // In characters.
};

}  // namespace vlmc
