#pragma once

// The records and the rule of `vlm.sample`. GPU kernels include this file too, so it includes nothing.
//
// 1. Log-probabilities are those of the raw logits. If the largest of these is not finite, or one is NaN, the token is
//    kNoToken.
// 2. Each adjustment divides a positive logit by `penalty`, multiplies any other by it, then adds `bias`. A token whose
//    bit is clear in the row's mask gets a logit of minus infinity.
// 3. At temperature 0 the largest logit wins. Ties, here and below, go to the lowest id.
// 4. Otherwise let w = exp((logit - largest) / temperature). A token stays if its w is at least `min_p`, fewer than
//    `top_k` logits are larger, and the w of the larger ones sum to less than `top_p` of all that passed those two
//    tests.
// 5. Of those, the largest log(w) - log(-log(SamplingNoise(seed, id))) wins, which draws in proportion to w.
namespace vlmc::ports {

inline constexpr int kMaxTopLogprobs = 20;
inline constexpr int kNoToken = -1;

struct SamplingRow {
  float temperature;
  float top_p;  // In (0, 1].
  float min_p;
  int top_k;          // 0 keeps every token.
  unsigned seed_low;  // Well mixed, and new for each token.
  unsigned seed_high;
  int first_adjustment;
  int adjustment_count;  // A row adjusts a token once at most.
  int top_logprobs;      // How many of the likeliest tokens to report; -1 leaves `logprob` unset too.
  int mask;              // One more than its row of `masks`, or 0 if it has none.
};

// Token t is bit t % 32 of word t / 32.
constexpr int MaskWords(int vocabulary) { return (vocabulary + 31) / 32; }

struct Adjustment {
  int token;
  float penalty;
  float bias;
};

struct Sample {
  int token;
  float logprob;
  int top_tokens[kMaxTopLogprobs];
  float top_logprobs[kMaxTopLogprobs];
};

// Uniform in (0, 1). The winner is a token with noise near 1, where floats are 2^-24 apart.
constexpr float SamplingNoise(unsigned seed_low, unsigned seed_high, int token) {
  unsigned bits = (static_cast<unsigned>(token) + seed_low) * 0x9E3779B1U;
  bits = ((bits ^ (bits >> 16)) + seed_high) * 0x85EBCA6BU;
  bits = (bits ^ (bits >> 13)) * 0xC2B2AE35U;
  bits ^= bits >> 16;
  return static_cast<float>((bits >> 8) | 1U) * 0x1p-24F;
}

}  // namespace vlmc::ports
