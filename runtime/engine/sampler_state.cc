#include "runtime/engine/sampler_state.h"

#include <algorithm>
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

}  // namespace

SamplerState::SamplerState(const SamplingSettings& settings, std::span<const int32_t> prompt)
    : row_{.temperature = settings.temperature < kLeastTemperature ? 0 : settings.temperature,
           .top_p = std::max(settings.top_p, kLeastTopP),
           .min_p = settings.min_p,
           .top_k = std::max(settings.top_k, 0),
           .top_logprobs = settings.top_logprobs.value_or(-1)},
      seed_(Mix(settings.seed.value_or(0))),
      repetition_penalty_(settings.repetition_penalty),
      presence_penalty_(settings.presence_penalty),
      frequency_penalty_(settings.frequency_penalty) {
  for (const auto& [token, bias] : settings.logit_bias) {
    const int index = UseOf(token).adjustment;
    adjustments_[index].bias = bias;
  }
  if (repetition_penalty_ == 1) return;
  // This penalty counts the prompt; the other two do not.
  for (const int32_t token : prompt) {
    const int index = UseOf(token).adjustment;
    adjustments_[index].penalty = repetition_penalty_;
  }
}

SamplerState::Use& SamplerState::UseOf(int32_t token) {
  const auto [entry, is_new] = uses_.try_emplace(token, Use{.adjustment = static_cast<int>(adjustments_.size())});
  if (is_new) adjustments_.push_back({.token = token, .penalty = 1, .bias = 0});
  return entry->second;
}

void SamplerState::Record(int32_t generated_token) {
  if (!has_penalties()) return;
  Use& use = UseOf(generated_token);
  ports::Adjustment& adjustment = adjustments_[use.adjustment];
  adjustment.penalty = repetition_penalty_;
  adjustment.bias -= frequency_penalty_ + (std::exchange(use.generated, true) ? 0 : presence_penalty_);
}

ports::SamplingRow SamplerState::Row(int output_index, int first_adjustment) const {
  const uint64_t noise = Mix(seed_ + (static_cast<uint64_t>(output_index) + 1) * 0x9E3779B97F4A7C15U);
  ports::SamplingRow row = row_;
  row.seed_low = static_cast<uint32_t>(noise);
  row.seed_high = static_cast<uint32_t>(noise >> 32);
  row.first_adjustment = first_adjustment;
  row.adjustment_count = static_cast<int>(adjustments_.size());
  return row;
}

}  // namespace vlmc
