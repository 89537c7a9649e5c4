#include "runtime/cpu/sampler.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <vector>

#include "runtime/cpu/vector_math.h"

namespace vlmc::cpu {
namespace {

struct Candidate {
  uint32_t rank;  // Ascends with the logit.
  float weight;
  int token;
};

uint32_t RankOf(float logit) {
  constexpr uint32_t kSign = 1U << 31U;
  const auto bits = std::bit_cast<uint32_t>(logit + 0.0F);  // The sum makes -0 equal to 0.
  return (bits & kSign) != 0 ? ~bits : bits | kSign;
}

// Keeps each candidate for which the larger ones' `amount` sums to less than `budget`, and always the largest.
// A radix selection finds the lowest rank that stays, from its top digit down.
template <typename Amount>
void KeepLargest(std::vector<Candidate>& candidates, double budget, Amount amount) {
  constexpr int kDigitBits = 11;
  constexpr uint32_t kDigits = 1U << kDigitBits;
  uint64_t prefix = 0;
  double above = 0;
  for (int shift = 2 * kDigitBits; shift >= 0; shift -= kDigitBits) {
    std::array<double, kDigits> amounts{};
    for (const Candidate& candidate : candidates) {
      const uint32_t leading = candidate.rank >> shift;
      if (leading / kDigits == prefix) amounts[leading % kDigits] += amount(candidate);
    }
    uint32_t digit = kDigits - 1;
    while (digit > 0 && (amounts[digit] == 0 || above + amounts[digit] < budget)) above += amounts[digit--];
    prefix = prefix * kDigits + digit;
    std::erase_if(candidates, [&](const Candidate& candidate) { return candidate.rank >> shift < prefix; });
  }
}

// The largest log(w) - log(-log(noise)) is the largest w / -log(noise).
int Draw(std::span<const Candidate> candidates, const ports::SamplingRow& settings) {
  int winner = ports::kNoToken;
  double best = 0;
  for (const Candidate& candidate : candidates) {
    const double noise = ports::SamplingNoise(settings.seed_low, settings.seed_high, candidate.token);
    // -log(noise) is at least 1 - noise, which spares nearly all the logarithms.
    if (candidate.weight <= best * (1 - noise)) continue;
    const double score = candidate.weight / -std::log(noise);
    if (score > best) {
      best = score;
      winner = candidate.token;
    }
  }
  return winner;
}

// `weights` is scratch.
int PickToken(std::span<const float> logits, float largest, const ports::SamplingRow& settings, float* weights) {
  if (std::isnan(largest)) return ports::kNoToken;
  if (settings.temperature == 0 || std::isinf(largest)) return static_cast<int>(IndexOf(logits, largest));

  SoftmaxWeights(logits, largest, settings.temperature, weights);
  thread_local std::vector<Candidate> candidates;
  candidates.clear();
  for (int token = 0; token < std::ssize(logits); ++token) {
    if (weights[token] > 0 && weights[token] >= settings.min_p) {
      candidates.push_back({.rank = RankOf(logits[token]), .weight = weights[token], .token = token});
    }
  }
  if (settings.top_k > 0) KeepLargest(candidates, settings.top_k, [](const Candidate&) { return 1.0; });
  if (settings.top_p < 1) {
    double total = 0;
    for (const Candidate& candidate : candidates) total += candidate.weight;
    KeepLargest(candidates, settings.top_p * total, [](const Candidate& candidate) { return candidate.weight; });
  }
  return Draw(candidates, settings);
}

// Fills the sample's first `count` top tokens, with their logits in place of log-probabilities.
void FindLikeliest(std::span<const float> logits, int count, ports::Sample& sample) {
  std::fill_n(sample.top_tokens, count, ports::kNoToken);
  std::fill_n(sample.top_logprobs, count, -INFINITY);
  for (int token = 0; token < std::ssize(logits); ++token) {
    int place = std::min(token, count);
    for (; place > 0 && logits[token] > sample.top_logprobs[place - 1]; --place) {
      if (place == count) continue;
      sample.top_tokens[place] = sample.top_tokens[place - 1];
      sample.top_logprobs[place] = sample.top_logprobs[place - 1];
    }
    if (place == count) continue;
    sample.top_tokens[place] = token;
    sample.top_logprobs[place] = logits[token];
  }
}

}  // namespace

ports::Sample SampleRow(std::span<const float> logits, const ports::SamplingRow& settings,
                        std::span<const ports::Adjustment> adjustments, std::span<const uint32_t> mask) {
  ports::Sample sample = {.token = ports::kNoToken};
  const float largest = Largest(logits);
  if (!std::isfinite(largest)) return sample;

  thread_local std::vector<float> weights;
  weights.resize(logits.size());
  if (adjustments.empty() && mask.empty()) {
    sample.token = PickToken(logits, largest, settings, weights.data());
  } else {
    thread_local std::vector<float> adjusted;
    adjusted.assign(logits.begin(), logits.end());
    for (const auto& [token, penalty, bias] : adjustments) {
      adjusted[token] = (logits[token] > 0 ? logits[token] / penalty : logits[token] * penalty) + bias;
    }
    for (size_t token = 0; token < (mask.empty() ? 0 : logits.size()); ++token) {
      adjusted[token] = (mask[token / 32] >> (token % 32) & 1U) != 0 ? adjusted[token] : -INFINITY;
    }
    sample.token = PickToken(adjusted, Largest(adjusted), settings, weights.data());
  }
  if (settings.top_logprobs < 0 || sample.token == ports::kNoToken) return sample;

  const auto log_total = static_cast<float>(std::log(SoftmaxWeights(logits, largest, 1, weights.data())));
  const auto logprob_of = [&](float logit) { return logit - largest - log_total; };
  sample.logprob = logprob_of(logits[sample.token]);
  const int count = std::min(settings.top_logprobs, ports::kMaxTopLogprobs);
  if (count > 0) FindLikeliest(logits, count, sample);
  std::transform(sample.top_logprobs, sample.top_logprobs + count, sample.top_logprobs, logprob_of);
  return sample;
}

}  // namespace vlmc::cpu
