#include "runtime/cpu/sampler.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "tests/cpu/fixtures.h"

namespace vlmc::cpu {
namespace {

using ports::SamplingRow;
using testing::ElementsAre;

constexpr SamplingRow kGreedy = {.temperature = 0, .top_p = 1, .top_logprobs = -1};

// Steps 4 and 5 of the rule, word for word.
int DrawByTheRule(const std::vector<float>& logits, const SamplingRow& row) {
  const double largest = std::ranges::max(logits);
  const auto weight = [&](float logit) { return std::exp((logit - largest) / row.temperature); };
  std::vector<int> passed;
  double total = 0;
  for (int token = 0; token < std::ssize(logits); ++token) {
    const auto larger = std::ranges::count_if(logits, [&](float other) { return other > logits[token]; });
    if (weight(logits[token]) < row.min_p || (row.top_k > 0 && larger >= row.top_k)) continue;
    passed.push_back(token);
    total += weight(logits[token]);
  }
  std::erase_if(passed, [&](int token) {
    double above = 0;
    for (const float other : logits) above += other > logits[token] ? weight(other) : 0;
    return above >= row.top_p * total;
  });
  return std::ranges::max(passed, {}, [&](int token) {
    const double noise = ports::SamplingNoise(row.seed_low, row.seed_high, token);
    return std::log(weight(logits[token])) - std::log(-std::log(noise));
  });
}

// How often each token is drawn, over well-mixed seeds.
std::vector<int> Tally(const std::vector<float>& logits, SamplingRow row, int draws) {
  std::mt19937 random(draws);
  std::vector<int> counts(logits.size());
  for (int draw = 0; draw < draws; ++draw) {
    row.seed_low = random();
    row.seed_high = random();
    ++counts.at(SampleRow(logits, row, {}).token);
  }
  return counts;
}

std::set<int> Drawn(const std::vector<float>& logits, const SamplingRow& row) {
  const std::vector<int> counts = Tally(logits, row, 200);
  std::set<int> tokens;
  for (int token = 0; token < std::ssize(counts); ++token) {
    if (counts[token] > 0) tokens.insert(token);
  }
  return tokens;
}

VLMC_ON_EACH_TARGET(SamplerRuleTest);

TEST_P(SamplerRuleTest, DrawsTheTokenThatTheRuleNames) {
  for (unsigned trial = 0; trial < 240; ++trial) {
    std::vector<float> logits = Normal(1 + trial % 67, trial, 2);
    if (trial % 7 < 2) std::ranges::transform(logits, logits.begin(), [](float logit) { return std::round(logit); });
    // These differ only in their last bits.
    if (trial % 7 == 2) std::ranges::transform(logits, logits.begin(), [](float logit) { return 9 + logit * 1e-5F; });
    const SamplingRow row = {.temperature = std::array{0.6F, 1.0F, 4.0F}[trial % 3],
                             .top_p = std::array{1.0F, 0.93F, 0.41F, 1e-6F}[trial % 4],
                             .min_p = trial % 11 < 3 ? 0.1F : 0,
                             .top_k = std::array{0, 1, 3, 20, 1000}[trial % 5],
                             .seed_low = trial * 0x9E3779B9U,
                             .seed_high = ~trial};
    ASSERT_EQ(SampleRow(logits, row, {}).token, DrawByTheRule(logits, row)) << "trial " << trial;
  }
}

TEST(SamplerTest, DrawsInProportionToTheWeights) {
  constexpr int kDraws = 40000;
  const std::vector<float> logits = {1, -2, 0.5, 3, -INFINITY, 2, 2, -0.5, -4};
  const std::vector<int> counts = Tally(logits, {.temperature = 1.5, .top_p = 1, .top_logprobs = -1}, kDraws);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit / 1.5);
  for (size_t token = 0; token < logits.size(); ++token) {
    const double chance = std::exp(logits[token] / 1.5) / total;
    // Four standard deviations of a binomial count.
    EXPECT_NEAR(counts[token], kDraws * chance, 4 * std::sqrt(kDraws * chance * (1 - chance))) << token;
  }
}

TEST(SamplerTest, FiltersKeepTheTokensOnTheirEdge) {
  const std::vector<float> logits = {std::log(0.1F), std::log(0.4F), std::log(0.2F), std::log(0.3F)};
  EXPECT_THAT(Drawn(logits, {.temperature = 1, .top_p = 0.71F}), ElementsAre(1, 2, 3));
  EXPECT_THAT(Drawn(logits, {.temperature = 1, .top_p = 0.69F}), ElementsAre(1, 3));
  EXPECT_THAT(Drawn(logits, {.temperature = 1, .top_p = 1, .min_p = 0.49F}), ElementsAre(1, 2, 3));
  EXPECT_THAT(Drawn(logits, {.temperature = 1, .top_p = 0.5F, .top_k = 2}), ElementsAre(1));
  EXPECT_THAT(Drawn({0.0F, 1, -0.0F, -1}, {.temperature = 1, .top_p = 1, .top_k = 2}), ElementsAre(0, 1, 2));
}

TEST(SamplerTest, GreedyTakesTheFirstOfTheLargestAfterAdjustments) {
  const std::vector<float> logits = {-1, 4, 3, 4};
  const auto pick = [&](std::vector<ports::Adjustment> list) { return SampleRow(logits, kGreedy, list).token; };
  EXPECT_EQ(pick({}), 1);
  EXPECT_EQ(pick({{1, 2, 0}, {3, 2, 0}}), 2);
  EXPECT_EQ(pick({{0, 2, 6}}), 0);
  EXPECT_EQ(pick({{0, 2, 5.9F}}), 1);
  EXPECT_EQ(pick({{1, 1, -INFINITY}}), 3);
}

TEST(SamplerTest, AMaskOutranksAnyBiasAndLeavesLogprobsRaw) {
  const std::vector<float> logits = {0, 0, 0, 0};
  const std::vector<uint32_t> mask = {0b0100};
  const std::vector<ports::Adjustment> bias = {{1, 1, 100}};
  const ports::Sample sample = SampleRow(logits, {.temperature = 1, .top_p = 1, .top_logprobs = 0}, bias, mask);
  EXPECT_EQ(sample.token, 2);
  EXPECT_FLOAT_EQ(sample.logprob, std::log(0.25F));
}

TEST(SamplerTest, GivesNoTokenForLogitsThatAreNotFinite) {
  for (const std::vector<float>& logits : {std::vector<float>{1, NAN}, {INFINITY, 1}, {-INFINITY, -INFINITY}}) {
    EXPECT_EQ(SampleRow(logits, kGreedy, {}).token, ports::kNoToken);
  }
}

TEST(SamplerTest, ReportsTheLogprobsOfTheRawLogits) {
  std::vector<float> logits = Normal(300, 1, 3);
  std::ranges::transform(logits, logits.begin(), [](float logit) { return std::round(logit); });
  const ports::Adjustment favour = {.token = 7, .penalty = 1, .bias = 100};
  const ports::Sample sample =
      SampleRow(logits, {.temperature = 0.5, .top_p = 1, .top_logprobs = ports::kMaxTopLogprobs}, {&favour, 1});

  double total = 0;
  for (const double logit : logits) total += std::exp(logit);
  const auto logprob = [&](int token) { return static_cast<float>(logits[token] - std::log(total)); };
  std::vector<int> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int token) { return logits[token]; });
  EXPECT_EQ(sample.token, favour.token);
  EXPECT_FLOAT_EQ(sample.logprob, logprob(favour.token));
  for (int place = 0; place < ports::kMaxTopLogprobs; ++place) {
    EXPECT_EQ(sample.top_tokens[place], order[place]);
    EXPECT_FLOAT_EQ(sample.top_logprobs[place], logprob(order[place]));
  }
}

}  // namespace
}  // namespace vlmc::cpu
