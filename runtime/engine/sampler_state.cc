#include "runtime/engine/sampler_state.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <utility>

namespace vlmc {
namespace {

// Colder sampling is greedy in effect, and dividing by less could overflow.
constexpr float kLeastTemperature = 1e-5F;
// Keeps the likeliest token alone, which is what a top_p of 0 asks for.
constexpr float kLeastTopP = 1e-9F;

// SplitMix64's output function.
uint64_t Mix(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9U;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBU;
  return bits ^ (bits >> 31);
}

constexpr float kInfinity = std::numeric_limits<float>::infinity();

ports::SamplingRow RowOf(const SamplingSettings& settings) {
  return {.temperature = settings.temperature < kLeastTemperature ? 0 : settings.temperature,
          .top_p = std::max(settings.top_p, kLeastTopP),
          .min_p = settings.min_p,
          .top_k = std::max(settings.top_k, 0),
          .top_logprobs = settings.top_logprobs.value_or(-1)};
}

// Clears those tokens' bits, unless that would leave none.
void Ban(std::span<const int32_t> tokens, std::span<uint32_t> mask) {
  std::vector<std::pair<uint32_t*, uint32_t>> earlier;
  for (const uint32_t token : tokens) {
    uint32_t& word = mask[token / 32];
    earlier.emplace_back(&word, word);
    word &= ~(1U << (token % 32));
  }
  if (std::ranges::any_of(mask, std::identity())) return;
  for (const auto& [word, bits] : earlier) *word |= bits;
}

}  // namespace

SamplerState::SamplerState(const Request& request, int vocab_size)
    : row_(RowOf(request.sampling)),
      seed_(Mix(request.sampling.seed.value_or(0))),
      vocab_size_(vocab_size),
      min_tokens_(request.sampling.min_tokens),
      repetition_penalty_(request.sampling.repetition_penalty),
      presence_penalty_(request.sampling.presence_penalty),
      frequency_penalty_(request.sampling.frequency_penalty),
      stop_tokens_(request.stop_token_ids),
      repetitions_(request.sampling.repetition_detection) {
  const SamplingSettings& settings = request.sampling;
  std::ranges::sort(stop_tokens_);
  if (settings.no_repeat_ngram.size > 0) ngrams_.emplace(settings.no_repeat_ngram);
  if (settings.grammar != nullptr) constraint_ = settings.grammar->Start();
  if (min_tokens_ > 0) {
    for (const int32_t token : stop_tokens_) UseOf(token);
  }
  for (const auto& [token, bias] : settings.logit_bias) {
    const int index = UseOf(token).adjustment;
    adjustments_[index].bias = bias;
  }
  if (repetition_penalty_ == 1) return;
  // This penalty counts the prompt; the other two do not.
  for (const int32_t token : request.prompt) {
    const int index = UseOf(token).adjustment;
    adjustments_[index].penalty = repetition_penalty_;
  }
}

SamplerState::Use& SamplerState::UseOf(int32_t token) {
  const auto [entry, is_new] = uses_.try_emplace(token, Use{.adjustment = static_cast<int>(adjustments_.size())});
  if (is_new) adjustments_.push_back({.token = token, .penalty = 1, .bias = 0});
  return entry->second;
}

FinishReason SamplerState::Record(int32_t token) {
  if (constraint_ != nullptr && !constraint_->Accept(token)) return FinishReason::kError;
  if (std::ranges::binary_search(stop_tokens_, token) || (constraint_ != nullptr && constraint_->finished())) {
    return FinishReason::kStop;
  }
  if (has_penalties()) {
    Use& use = UseOf(token);
    ports::Adjustment& adjustment = adjustments_[use.adjustment];
    adjustment.penalty = repetition_penalty_;
    adjustment.bias -= frequency_penalty_ + (std::exchange(use.generated, true) ? 0 : presence_penalty_);
  }
  reply_.push_back(token);
  if (ngrams_) ngrams_->Extend(reply_);
  return repetitions_.Extend(reply_) && std::ssize(reply_) >= min_tokens_ ? FinishReason::kRepetition
                                                                          : FinishReason::kNone;
}

// Returns the row's `mask`. A grammar outranks the bans.
int SamplerState::AddMask(bool too_short, Batch& batch) {
  const std::vector<int32_t> repeats = ngrams_ ? ngrams_->Banned(reply_) : std::vector<int32_t>();
  if (constraint_ == nullptr && repeats.empty()) return 0;
  const size_t words = ports::MaskWords(vocab_size_);
  batch.masks.resize(batch.masks.size() + words, ~0U);
  const std::span<uint32_t> mask = std::span(batch.masks).last(words);
  if (constraint_ != nullptr) constraint_->FillMask(mask);
  mask.back() &= ~0U >> (32 * words - vocab_size_);
  if (too_short) Ban(stop_tokens_, mask);
  Ban(repeats, mask);
  return static_cast<int>(batch.masks.size() / words);
}

void SamplerState::AddRow(int output_index, Batch& batch) {
  const uint64_t noise = Mix(seed_ + (static_cast<uint64_t>(output_index) + 1) * 0x9E3779B97F4A7C15U);
  const bool too_short = output_index < min_tokens_;
  ports::SamplingRow& row = batch.sampling.emplace_back(row_);
  row.seed_low = static_cast<uint32_t>(noise);
  row.seed_high = static_cast<uint32_t>(noise >> 32);
  row.first_adjustment = static_cast<int>(batch.adjustments.size());
  row.adjustment_count = static_cast<int>(adjustments_.size());
  row.mask = AddMask(too_short, batch);
  batch.adjustments.insert(batch.adjustments.end(), adjustments_.begin(), adjustments_.end());
  if (!too_short || row.mask != 0) return;
  for (const int32_t token : stop_tokens_)
    batch.adjustments[row.first_adjustment + uses_.at(token).adjustment].bias = -kInfinity;
}

void AddScoringRow(int32_t token, int top_logprobs, Batch& batch) {
  batch.sampling.push_back({.top_p = 1,
                            .first_adjustment = static_cast<int>(batch.adjustments.size()),
                            .adjustment_count = 1,
                            .top_logprobs = top_logprobs});
  batch.adjustments.push_back({.token = token, .penalty = 1, .bias = kInfinity});
}

}  // namespace vlmc
