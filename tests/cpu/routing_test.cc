#include "runtime/cpu/routing.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/cpu/fixtures.h"

namespace vlmc::cpu {
namespace {

using testing::ElementsAre;

struct Routed {
  Routed(std::vector<float> logits, int64_t columns, int64_t choices, bool renormalize, int threads = 1)
      : tokens(logits.size() / columns * choices, -1), experts(tokens), rows(tokens), weights(tokens.size()) {
    ThreadPool pool(threads);
    const Matrix matrix = {reinterpret_cast<std::byte*>(logits.data()), Type::kF32, columns, columns};
    Route{choices, renormalize, matrix, tokens.data(), experts.data(), rows.data(), weights.data()}.Run(
        std::ssize(logits) / columns, pool);
  }

  bool operator==(const Routed&) const = default;

  // Token by token, the best first.
  std::vector<int32_t> Choices() const {
    std::vector<int32_t> choices;
    for (const int32_t row : rows) choices.push_back(experts.at(row));
    return choices;
  }

  std::vector<int32_t> tokens;
  std::vector<int32_t> experts;
  std::vector<int32_t> rows;
  std::vector<float> weights;
};

VLMC_ON_EACH_TARGET(RoutingTest);

TEST_P(RoutingTest, MatchesAScalarSortAndSoftmaxWhateverTheThreads) {
  constexpr int64_t kTokens = 70;
  for (const auto& [columns, choices, renormalize] :
       {std::tuple{1, 1, true}, {5, 5, false}, {8, 2, true}, {131, 7, false}, {131, 7, true}}) {
    const std::vector<float> logits = Normal(kTokens * columns, 1);
    const Routed routed(logits, columns, choices, renormalize);
    EXPECT_TRUE(routed == Routed(logits, columns, choices, renormalize, 3));
    EXPECT_TRUE(std::ranges::is_sorted(routed.experts));
    for (int64_t token = 0; token < kTokens; ++token) {
      const auto logit = [&](int expert) { return double{logits[token * columns + expert]}; };
      std::vector<int> ranked(columns);
      std::ranges::iota(ranked, 0);
      std::ranges::stable_sort(ranked, std::greater(), logit);
      double total = 0;
      for (int rank = 0; rank < (renormalize ? choices : columns); ++rank) total += std::exp(logit(ranked[rank]));
      // A gap between logits rounds once, by as much of its exponential. Highway's Exp and the quotient add four.
      const double roundoffs = 2 * (logit(ranked.front()) - logit(ranked.back()) + 4);
      for (int rank = 0; rank < choices; ++rank) {
        const int32_t row = routed.rows[token * choices + rank];
        ASSERT_EQ(routed.tokens.at(row), token);
        ASSERT_EQ(routed.experts.at(row), ranked[rank]);
        const double weight = std::exp(logit(ranked[rank])) / total;
        ASSERT_NEAR(routed.weights[token * choices + rank], weight, roundoffs * kRoundoff * weight);
      }
    }
  }
}

TEST_P(RoutingTest, TakesTheLowestIndexAmongEquals) {
  const Routed routed({1, 2, 2, 2, -0.0F, -1, 0, 0}, 4, 2, true);
  EXPECT_THAT(routed.Choices(), ElementsAre(1, 2, 0, 2));
  EXPECT_THAT(routed.weights, testing::Each(0.5F));
}

TEST_P(RoutingTest, ChoosesValidExpertsFromLogitsThatAreNotFinite) {
  const float inf = INFINITY;
  const Routed routed({1, inf, NAN, NAN, NAN, NAN, -inf, -inf, -inf, -inf, -inf, 3}, 3, 2, true);
  EXPECT_THAT(routed.Choices(), ElementsAre(2, 1, 0, 1, 0, 1, 2, 0));
  EXPECT_THAT(routed.weights[0], testing::IsNan());
  EXPECT_THAT(std::span(routed.weights).last(2), ElementsAre(1, 0));
}

}  // namespace
}  // namespace vlmc::cpu
