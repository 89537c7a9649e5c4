#include "runtime/engine/output_stream.h"

#include <algorithm>
#include <utility>

#include "runtime/engine/stage_times.h"
#include "support/status.h"

namespace vlmc {
namespace {

std::vector<TokenLogprob> LikeliestOf(const ports::Sample& sample, int count) {
  std::vector<TokenLogprob> likeliest;
  for (int rank = 0; rank < count && sample.top_tokens[rank] != ports::kNoToken; ++rank) {
    likeliest.push_back({sample.top_tokens[rank], sample.top_logprobs[rank]});
  }
  return likeliest;
}

absl::Status ErrorOf(const ports::Sample& sample) {
  if (sample.token != ports::kNoToken)
    return Invalid("no token of this model can continue the output that the request asks for");
  return absl::InternalError("the model's logits are not finite; if the plan is f16, compile it with bf16");
}

}  // namespace

OutputStream::OutputStream(int index, const Request& request, const Tokenizer* tokenizer, Clock::time_point submitted)
    : index_(index),
      top_logprobs_(request.sampling.top_logprobs.value_or(0)),
      prompt_top_logprobs_(request.prompt_logprobs.value_or(0)),
      min_tokens_(request.sampling.min_tokens),
      keeps_stop_(request.include_stop_str_in_output),
      tokenizer_(tokenizer),
      shown_tokens_(request.shown_special_tokens),
      stops_(request.stop, keeps_stop_),
      submitted_(submitted) {
  if (tokenizer != nullptr) decoder_.emplace(*tokenizer, request.skip_special_tokens, request.starts_text);
}

void OutputStream::OnAdmitted(int cached_tokens) {
  next_.cached_tokens = cached_tokens;
  next_.queue_ms = Milliseconds(Clock::now() - submitted_);
}

void OutputStream::WriteText(StreamDecoder& decoder, Output& output) {
  std::string text;
  if (output.finish != FinishReason::kStop || keeps_stop_) {
    const bool shown = std::ranges::count(shown_tokens_, output.token) > 0 && tokenizer_->IsSpecial(output.token);
    text = shown ? decoder.Flush().append(tokenizer_->TokenBytes(output.token)) : decoder.Push(output.token);
  }
  if (output.finish != FinishReason::kNone) text += decoder.Flush();
  output.text = ++generated_ > min_tokens_ ? stops_.Push(text) : std::move(text);
  if (output.finish != FinishReason::kNone) output.text += stops_.Flush();
  if (stops_.stopped()) output.finish = FinishReason::kStop;
}

std::optional<Output> OutputStream::Add(const Scheduler::Token& token) {
  const ports::Sample& sample = *token.sample;
  if (token.finish == FinishReason::kError)
    return Output{.index = index_, .finish = token.finish, .error = ErrorOf(sample)};
  if (token.scores_prompt) {
    next_.prompt_logprobs.push_back({sample.logprob, LikeliestOf(sample, prompt_top_logprobs_)});
    return std::nullopt;
  }
  Output output = std::exchange(next_, {});
  output.index = index_;
  output.token = sample.token;
  output.logprob = sample.logprob;
  output.top_logprobs = LikeliestOf(sample, top_logprobs_);
  output.finish = token.finish;
  output.tower_ms = Milliseconds(tower_time_);
  if (decoder_) WriteText(*decoder_, output);
  return output;
}

}  // namespace vlmc
