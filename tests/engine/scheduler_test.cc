#include "runtime/engine/scheduler.h"

#include <vector>

#include "tests/engine/toy_model.h"

namespace vlmc {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

constexpr CacheOptions kNoCaches = {.enabled = false};

Request ArrivalOf(int prompt_length, int max_tokens, SamplingSettings sampling = {}) {
  return {.prompt = std::vector<int32_t>(prompt_length, 1), .sampling = std::move(sampling), .max_tokens = max_tokens};
}

std::vector<int> TokenCounts(const Batch& batch) {
  std::vector<int> counts;
  counts.reserve(batch.sequences.size());
  for (const ports::SequenceRow& row : batch.sequences) counts.push_back(row.token_count);
  return counts;
}

std::vector<ports::Sample> Samples(size_t rows, int token = 2) { return {rows, ports::Sample{.token = token}}; }

TEST(Scheduler, GivesPromptsWhatDecodingLeaves) {
  Scheduler scheduler(toy::kLimits, 64, kNoCaches);
  Batch batch;
  scheduler.Add(0, ArrivalOf(3, 9));
  scheduler.Add(1, ArrivalOf(30, 9));
  ASSERT_TRUE(scheduler.Schedule(batch));
  EXPECT_THAT(TokenCounts(batch), ElementsAre(3, 13));
  EXPECT_THAT(batch.logit_rows, ElementsAre(2));
  scheduler.Finish(Samples(1));
  ASSERT_TRUE(scheduler.Schedule(batch));
  EXPECT_THAT(TokenCounts(batch), ElementsAre(1, 15));
  EXPECT_EQ(batch.positions[1].width, 13);
}

TEST(Scheduler, FeedsUnseenTokensByRowAndDiscardsTheStepAfterAStop) {
  Scheduler scheduler(toy::kLimits, 64, kNoCaches);
  Batch batch;
  scheduler.Add(0, ArrivalOf(2, 1));
  scheduler.Add(1, {.prompt = {1}, .max_tokens = 9, .stop_token_ids = {2}});
  ASSERT_TRUE(scheduler.Schedule(batch));
  ASSERT_TRUE(scheduler.Schedule(batch));
  EXPECT_THAT(batch.token_ids, ElementsAre(-2));  // The first sequence is known to have ended.
  EXPECT_FALSE(scheduler.Schedule(batch));

  const auto tokens = scheduler.Finish(Samples(2));
  ASSERT_EQ(tokens.size(), 2);
  EXPECT_EQ(tokens[0].finish, FinishReason::kLength);
  EXPECT_EQ(tokens[1].finish, FinishReason::kStop);
  EXPECT_THAT(scheduler.Finish(Samples(1)), IsEmpty());
}

TEST(Scheduler, RunsAheadWithPenaltiesAndSamplesOnceTheTokenIsKnown) {
  Scheduler scheduler(toy::kLimits, 64);
  Batch batch;
  scheduler.Add(0, ArrivalOf(2, 9, {.frequency_penalty = 1}));
  ASSERT_TRUE(scheduler.Schedule(batch));
  ASSERT_TRUE(scheduler.Schedule(batch));
  EXPECT_TRUE(batch.samples_later);
  EXPECT_FALSE(scheduler.FillSampling(batch));
  scheduler.Finish(Samples(1, 7));
  ASSERT_TRUE(scheduler.FillSampling(batch));
  EXPECT_THAT(batch.adjustments, ElementsAre(testing::FieldsAre(7, 1, -1)));
}

TEST(Scheduler, PreemptsTheYoungestAndComputesItAgain) {
  Scheduler scheduler(toy::kLimits, 2, kNoCaches);
  Batch batch;
  scheduler.Add(0, ArrivalOf(4, 2));
  scheduler.Add(1, ArrivalOf(4, 2));
  ASSERT_TRUE(scheduler.Schedule(batch));
  scheduler.Finish(Samples(2));
  ASSERT_TRUE(scheduler.Schedule(batch));
  EXPECT_THAT(scheduler.PagesOf(0), ElementsAre(0, 1));
  EXPECT_EQ(scheduler.stats().waiting, 1);
  scheduler.Finish(Samples(1));
  ASSERT_TRUE(scheduler.Schedule(batch));
  EXPECT_THAT(batch.token_ids, ElementsAre(1, 1, 1, 1, 2));
}

TEST(Scheduler, ReusesThePagesFreedLast) {
  Scheduler scheduler(toy::kLimits, 64, kNoCaches);
  Batch batch;
  for (const SequenceId id : {0, 1}) scheduler.Add(id, ArrivalOf(8, 9));
  ASSERT_TRUE(scheduler.Schedule(batch));
  scheduler.Cancel(0);
  scheduler.Cancel(1);
  scheduler.Add(2, ArrivalOf(12, 9));
  ASSERT_TRUE(scheduler.Schedule(batch));
  EXPECT_THAT(batch.pages, ElementsAre(2, 3, 0));
}

BatchLimits WithPool(int rows) {
  BatchLimits limits = toy::kLimits;
  limits.pool_rows = rows;
  return limits;
}

// A prompt of `length` tokens that starts with pieces of these sizes.
Request ArrivalWithPieces(int length, int max_tokens, const std::vector<int>& sizes) {
  VisualPrompt visuals;
  int first = 0;
  for (const int size : sizes) {
    visuals.pieces.push_back(toy::PieceOf(std::exchange(first, first + size), std::vector<uint8_t>(size)));
    visuals.spans.push_back({first - size, first, visuals.pieces.back().digest});
  }
  Request arrival = ArrivalOf(length, max_tokens);
  arrival.visuals = std::make_shared<const VisualPrompt>(std::move(visuals));
  return arrival;
}

TEST(Scheduler, EncodesEachPieceOnceAndJustBeforeItIsNeeded) {
  Scheduler scheduler(WithPool(36), 64);
  scheduler.Add(0, ArrivalWithPieces(50, 9, {20, 12, 16}));
  Batch batch;
  std::vector<std::vector<int>> encoded;
  for (int step = 0; step < 4; ++step) {
    ASSERT_TRUE(scheduler.Schedule(batch));
    encoded.emplace_back();
    for (const Batch::Encoding& encoding : batch.encodings) encoded.back().push_back(encoding.piece->tokens);
    scheduler.Finish(Samples(1));
  }
  EXPECT_THAT(encoded, ElementsAre(ElementsAre(20), ElementsAre(12), ElementsAre(16), IsEmpty()));
  EXPECT_EQ(scheduler.stats().pool_rows_in_use, 0);
}

// Runs to the end, and returns the sizes of the pieces that went through the tower.
std::vector<int> RunAll(Scheduler& scheduler) {
  std::vector<int> encoded;
  for (Batch batch; scheduler.Schedule(batch); scheduler.Finish(Samples(batch.logit_rows.size()))) {
    for (const Batch::Encoding& encoding : batch.encodings) encoded.push_back(encoding.piece->tokens);
  }
  return encoded;
}

std::vector<int> CachedTokens(Scheduler& scheduler) {
  std::vector<int> counts;
  for (const Scheduler::Admission& admission : scheduler.TakeAdmissions()) counts.push_back(admission.cached_tokens);
  return counts;
}

TEST(Scheduler, SharesFullPagesOfPromptsAndRepliesUnlessSaltedOrScored) {
  Scheduler scheduler(toy::kLimits, 64);
  std::vector<Request> requests(6, ArrivalOf(12, 6));
  requests[2].cache_salt = "other";
  requests[3].prompt_logprobs = 0;
  requests[4].prompt[5] = 0;
  requests[5].prompt.resize(19, 2);
  SequenceId id = 0;
  for (const Request& request : requests) {
    scheduler.Add(id++, request);
    RunAll(scheduler);
  }
  EXPECT_THAT(CachedTokens(scheduler), ElementsAre(0, 8, 0, 0, 4, 16));
}

TEST(Scheduler, ComputesAPromptOnceForChoicesThatArriveTogether) {
  Scheduler scheduler(WithPool(36), 64);
  for (const SequenceId id : {0, 1, 2}) scheduler.Add(id, ArrivalWithPieces(11, 2, {10}));
  EXPECT_THAT(RunAll(scheduler), ElementsAre(10));
  EXPECT_THAT(CachedTokens(scheduler), ElementsAre(0, 8, 8));
}

TEST(Scheduler, KeepsTheTowersResultsUntilTheRoomIsNeeded) {
  Scheduler scheduler(WithPool(12), 64, {.most_idle_pages = 0});
  SequenceId id = 0;
  for (const int size : {5, 6, 5, 7, 5, 6}) {
    scheduler.Add(id++, ArrivalWithPieces(8, 1, {size}));
    EXPECT_EQ(RunAll(scheduler).empty(), size == 5 && id > 1) << id;
  }
}

TEST(Scheduler, AHigherPriorityPreemptsAndAnEqualOneWaits) {
  Scheduler scheduler(toy::kLimits, 2, kNoCaches);
  Batch batch;
  for (const int priority : {0, 0, -1}) {
    Request request = ArrivalOf(5, 3);
    request.priority = priority;
    scheduler.Add(scheduler.stats().steps, request);
    ASSERT_TRUE(scheduler.Schedule(batch));
    EXPECT_EQ(scheduler.Finish(Samples(1)).front().id, priority < 0 ? 2 : 0);
  }
  EXPECT_EQ(scheduler.stats().preemptions, 1);
}

TEST(Scheduler, CutsTowersAndPromptsToTheBudgetOnlyBesideAStream) {
  const toy::Program program(toy::Describe(WithPool(36)));
  Scheduler scheduler(WithPool(36), 64, kNoCaches, WorkBudget(program.get(), 10));
  Batch batch;
  scheduler.Add(0, ArrivalWithPieces(12, 9, {12}));
  ASSERT_TRUE(scheduler.Schedule(batch));
  EXPECT_THAT(TokenCounts(batch), ElementsAre(12));
  scheduler.Add(1, ArrivalWithPieces(16, 9, {12}));
  std::vector<std::vector<int>> counts;
  for (size_t step = 0; step < toy::kTowerSteps + 2; ++step) {
    scheduler.Finish(Samples(1));
    ASSERT_TRUE(scheduler.Schedule(batch));
    EXPECT_EQ(batch.encodings.size(), step < toy::kTowerSteps ? 1 : 0);
    counts.push_back(TokenCounts(batch));
  }
  EXPECT_THAT(counts,
              ElementsAre(ElementsAre(1), ElementsAre(1), ElementsAre(1), ElementsAre(1, 10), ElementsAre(1, 6)));
}

}  // namespace
}  // namespace vlmc
