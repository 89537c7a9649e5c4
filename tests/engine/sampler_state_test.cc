#include "runtime/engine/sampler_state.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <set>

#include "tests/engine/toy_model.h"

namespace vlmc {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;

Batch RowOf(SamplerState& sampler, int index) {
  Batch batch;
  sampler.AddRow(index, batch);
  return batch;
}

TEST(SamplerState, CountsThePromptForRepetitionAlone) {
  const SamplingSettings settings = {
      .repetition_penalty = 2, .presence_penalty = 0.5, .frequency_penalty = 0.25, .logit_bias = {{3, 10}, {4, -1}}};
  SamplerState sampler({.prompt = {1, 2, 1}, .sampling = settings}, toy::kVocabSize);
  for (const int32_t token : {2, 3, 3}) sampler.Record(token);
  EXPECT_THAT(RowOf(sampler, 3).adjustments, testing::UnorderedElementsAre(FieldsAre(1, 2, 0), FieldsAre(2, 2, -0.75),
                                                                           FieldsAre(3, 2, 9), FieldsAre(4, 1, -1)));
}

TEST(SamplerState, NeighbouringSeedsAndTokensShareNoNoise) {
  std::set<std::pair<unsigned, unsigned>> seen;
  for (uint64_t seed = 0; seed < 30; ++seed) {
    SamplerState sampler({.sampling = {.seed = seed}}, toy::kVocabSize);
    for (int index = 0; index < 30; ++index) {
      const ports::SamplingRow row = RowOf(sampler, index).sampling.front();
      seen.emplace(row.seed_low, row.seed_high);
    }
  }
  EXPECT_EQ(seen.size(), 900);
}

TEST(SamplerState, BansStopTokensUntilMinTokens) {
  SamplerState sampler({.sampling = {.logit_bias = {{3, 100}}, .min_tokens = 2}, .stop_token_ids = {3}},
                       toy::kVocabSize);
  EXPECT_THAT(RowOf(sampler, 1).adjustments, ElementsAre(FieldsAre(3, 1, -INFINITY)));
  EXPECT_THAT(RowOf(sampler, 2).adjustments, ElementsAre(FieldsAre(3, 1, 100)));
}

TEST(SamplerState, LiftsABanThatWouldLeaveNoToken) {
  SamplerState sampler({.sampling = {.no_repeat_ngram = {.size = 1}}}, 2);
  sampler.Record(0);
  EXPECT_THAT(RowOf(sampler, 1).masks, ElementsAre(0b10));
  sampler.Record(1);
  EXPECT_THAT(RowOf(sampler, 2).masks, ElementsAre(0b11));
}

TEST(NgramIndex, BansWhatASearchOfTheWindowFinds) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    const NgramBan ban = {.size = 1 + trial % 5, .window = trial % 3 * 7, .exempt = {trial % 7}};
    NgramIndex index(ban);
    for (std::vector<int32_t> reply; reply.size() < 60;) {
      reply.push_back(static_cast<int32_t>(random() % 3));
      index.Extend(reply);
      const int length = static_cast<int>(reply.size());
      std::set<int32_t> expected;
      for (int first = ban.window == 0 ? 0 : std::max(0, length - ban.window); first + ban.size <= length; ++first) {
        if (std::equal(reply.end() - (ban.size - 1), reply.end(), reply.begin() + first))
          expected.insert(reply[first + ban.size - 1]);
      }
      expected.erase(ban.exempt.front());
      ASSERT_THAT(index.Banned(reply), testing::UnorderedElementsAreArray(expected));
    }
  }
}

TEST(RepetitionDetector, FiresOnceAPatternOfAnAllowedSizeIsComplete) {
  const auto end_of = [](const RepetitionDetection& settings, const std::vector<int32_t>& reply) -> size_t {
    RepetitionDetector detector(settings);
    for (size_t length = 1; length <= reply.size(); ++length) {
      if (detector.Extend(std::span(reply).first(length))) return length;
    }
    return 0;
  };
  const std::vector<int32_t> reply = {9, 9, 1, 2, 1, 2, 1, 2, 1};
  EXPECT_EQ(end_of({.max_pattern_size = 2, .min_count = 3}, reply), 8);
  EXPECT_EQ(end_of({.max_pattern_size = 2, .min_count = 2}, reply), 2);
  EXPECT_EQ(end_of({.max_pattern_size = 2, .min_pattern_size = 2, .min_count = 2}, reply), 6);
  EXPECT_EQ(end_of({.max_pattern_size = 1, .min_count = 3}, reply), 0);
  EXPECT_EQ(end_of({}, reply), 0);
}

}  // namespace
}  // namespace vlmc
