#include "runtime/engine/scheduler.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <random>
#include <set>

#include "tests/engine/toy_model.h"

namespace vlmc {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

Scheduler::Arrival ArrivalOf(int prompt_length, int max_tokens, SamplingSettings sampling = {}) {
  return {.prompt = std::vector<int32_t>(prompt_length, 1), .max_tokens = max_tokens, .sampling = std::move(sampling)};
}

std::vector<int> TokenCounts(const Batch& batch) {
  std::vector<int> counts;
  counts.reserve(batch.sequences.size());
  for (const ports::SequenceRow& row : batch.sequences) counts.push_back(row.token_count);
  return counts;
}

std::vector<ports::Sample> Samples(size_t rows, int token = 2) { return {rows, ports::Sample{.token = token}}; }

TEST(Scheduler, GivesPromptsWhatDecodingLeaves) {
  Scheduler scheduler(toy::kLimits, 64);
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
  Scheduler scheduler(toy::kLimits, 64);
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

TEST(Scheduler, KeepsTheBatchTogetherWhilePenaltiesWaitForAToken) {
  Scheduler scheduler(toy::kLimits, 64);
  Batch batch;
  scheduler.Add(0, ArrivalOf(2, 9));
  scheduler.Add(1, ArrivalOf(2, 9, {.frequency_penalty = 1}));
  ASSERT_TRUE(scheduler.Schedule(batch));
  EXPECT_FALSE(scheduler.Schedule(batch));
  scheduler.Finish(Samples(2, 7));
  ASSERT_TRUE(scheduler.Schedule(batch));
  EXPECT_THAT(batch.token_ids, ElementsAre(7, 7));
}

TEST(Scheduler, PreemptsTheYoungestAndComputesItAgain) {
  Scheduler scheduler(toy::kLimits, 2);
  Batch batch;
  scheduler.Add(0, ArrivalOf(4, 2));
  scheduler.Add(1, ArrivalOf(4, 2));
  ASSERT_TRUE(scheduler.Schedule(batch));
  scheduler.Finish(Samples(2));
  ASSERT_TRUE(scheduler.Schedule(batch));
  EXPECT_THAT(scheduler.PagesOf(0), ElementsAre(0, 1));
  EXPECT_EQ(scheduler.waiting(), 1);
  scheduler.Finish(Samples(1));
  ASSERT_TRUE(scheduler.Schedule(batch));
  EXPECT_THAT(batch.token_ids, ElementsAre(1, 1, 1, 1, 2));
}

TEST(Scheduler, ReusesThePagesFreedLast) {
  Scheduler scheduler(toy::kLimits, 64);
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
Scheduler::Arrival ArrivalWithPieces(int length, int max_tokens, const std::vector<int>& sizes) {
  VisualPrompt visuals;
  int first = 0;
  for (const int size : sizes) {
    visuals.pieces.push_back(toy::PieceOf(std::exchange(first, first + size), std::vector<uint8_t>(size)));
  }
  Scheduler::Arrival arrival = ArrivalOf(length, max_tokens);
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
  EXPECT_EQ(scheduler.pool_rows_in_use(), 0);
}

TEST(Scheduler, KeepsPixelsAfterPrefillOnlyWhilePreemptionIsPossible) {
  Scheduler scheduler(WithPool(8), 5);
  std::vector<std::weak_ptr<const VisualPrompt>> pixels;
  for (const SequenceId id : {0, 1}) {
    Scheduler::Arrival arrival = ArrivalWithPieces(4, 8, {2});
    pixels.push_back(arrival.visuals);
    scheduler.Add(id, std::move(arrival));
  }
  Batch batch;
  for (int step = 0; step < 2; ++step) ASSERT_TRUE(scheduler.Schedule(batch));
  EXPECT_TRUE(pixels[0].expired());
  EXPECT_FALSE(pixels[1].expired());
  scheduler.Cancel(0);
  scheduler.Finish(Samples(2));
  ASSERT_TRUE(scheduler.Schedule(batch));
  EXPECT_TRUE(pixels[1].expired());
}

int32_t CellOf(int32_t token, int index, const VisualPrompt* visuals) {
  if (visuals == nullptr) return token;
  uint8_t pixel = 0;
  for (const VisualPiece& piece : visuals->pieces) {
    const int place = index - piece.first_token;
    if (place >= 0 && place < std::ssize(piece.rows) && piece.rows[place] >= 0) pixel = piece.pixels[piece.rows[place]];
  }
  const int after = index + visuals->position_shift;
  const auto [time, height, width] =
      index < std::ssize(visuals->positions) ? visuals->positions[index] : std::array{after, after, after};
  return toy::Cell(token, pixel, {time, height, width}, index);
}

// What a sequence generates with no scheduler, pages or neighbours.
std::vector<int32_t> GenerateAlone(const Scheduler::Arrival& arrival) {
  SamplerState sampler(arrival.sampling, arrival.prompt);
  std::vector<int32_t> context;
  const auto append = [&](int32_t token) {
    context.push_back(CellOf(token, static_cast<int>(context.size()), arrival.visuals.get()));
  };
  std::ranges::for_each(arrival.prompt, append);
  std::vector<int32_t> tokens;
  for (int index = 0; index < arrival.max_tokens; ++index) {
    tokens.push_back(toy::NextToken(context, sampler.Row(index, 0), sampler.adjustments()));
    if (tokens.back() == ports::kNoToken || std::ranges::count(arrival.stop_token_ids, tokens.back()) > 0) break;
    sampler.Record(tokens.back());
    append(tokens.back());
  }
  return tokens;
}

// Random limits and random events. The runner refuses any batch beyond the limits.
class Simulation {
 public:
  explicit Simulation(int seed) : random_(seed) {
    EXPECT_TRUE(device_.Load(kv_pages_).ok());
    device_.pool.resize(limits_.pool_rows);
  }

  void Run() {
    for (int event = 0; event < 300 && !testing::Test::HasFailure(); ++event) {
      const int kind = Between(0, 19);
      if (kind < 2) Arrive();
      if (kind == 2) Cancel(Between(0, static_cast<int>(next_id_)));
      if (kind >= 3 && kind < 12) Schedule();
      if (kind >= 12) Finish();
      CheckPages();
    }
    while (!expected_.empty() && !testing::Test::HasFailure()) {
      Schedule();
      Schedule();
      ASSERT_GT(scheduler_.batches_in_flight(), 0) << "sequences remain, yet nothing runs";
      Finish();
      CheckPages();
    }
    EXPECT_EQ(scheduler_.running() + scheduler_.waiting(), 0);
    EXPECT_EQ(scheduler_.pool_rows_in_use(), 0);
  }

  int preemptions() const { return preemptions_; }
  int repeated_encodings() const { return repeated_encodings_; }

 private:
  int Between(int least, int most) { return std::uniform_int_distribution(least, most)(random_); }

  // Pieces of any size that the pool holds, whose rows are shuffled and have text among them.
  VisualPrompt RandomVisuals(int prompt_length) {
    VisualPrompt visuals;
    for (int first = Between(0, 3); first < prompt_length;) {
      const int span = Between(1, std::min(prompt_length - first, limits_.pool_rows + 2));
      std::vector<uint8_t> pixels(Between(std::max(span - 2, 1), std::min(span, limits_.pool_rows)));
      for (uint8_t& pixel : pixels) pixel = Between(1, 255);
      VisualPiece& piece = visuals.pieces.emplace_back(toy::PieceOf(first, pixels));
      piece.rows.resize(span, -1);
      std::ranges::shuffle(piece.rows, random_);
      first += span + Between(0, 3);
    }
    if (Between(0, 1) == 0) return visuals;
    for (int index = 0; index < prompt_length; ++index) {
      visuals.positions.push_back({Between(0, index), Between(0, index), Between(0, index)});
    }
    visuals.position_shift = Between(-prompt_length, 9);
    return visuals;
  }

  void Arrive() {
    const int length = Between(2, std::min(kv_pages_, limits_.pages) * limits_.page_tokens);
    const int prompt_length = Between(1, length - 1);
    Scheduler::Arrival arrival = ArrivalOf(prompt_length, length - prompt_length, {.seed = random_()});
    for (int32_t& token : arrival.prompt) token = Between(0, toy::kPoison);
    if (limits_.pool_rows > 0 && Between(0, 3) > 0) {
      arrival.visuals = std::make_shared<const VisualPrompt>(RandomVisuals(prompt_length));
    }
    if (Between(0, 2) == 0) arrival.stop_token_ids = {Between(0, 12), Between(0, 12)};
    if (Between(0, 5) == 0) arrival.sampling.repetition_penalty = 2;
    if (Between(0, 5) == 0) arrival.sampling.presence_penalty = 1;
    if (Between(0, 2) == 0) {
      for (int token = Between(0, 12); token >= 0; --token) arrival.sampling.logit_bias.push_back({token, 1});
    }
    const std::vector<int32_t> tokens = GenerateAlone(arrival);
    expected_[next_id_] = {tokens.begin(), tokens.end()};
    scheduler_.Add(next_id_++, std::move(arrival));
  }

  void Cancel(SequenceId id) {
    scheduler_.Cancel(id);
    expected_.erase(id);
  }

  void Schedule() {
    const size_t waiting = scheduler_.waiting();
    if (scheduler_.Schedule(batch_)) {
      ASSERT_EQ(runner_.Submit(batch_), absl::OkStatus());
      for (const Batch::Encoding& encoding : batch_.encodings) {
        if (!encoded_.emplace(encoding.owner, encoding.piece->first_token).second) ++repeated_encodings_;
      }
    }
    if (scheduler_.waiting() > waiting) ++preemptions_;
  }

  void Finish() {
    if (scheduler_.batches_in_flight() == 0) return;
    for (const Scheduler::Token& token : scheduler_.Finish(runner_.WaitForSamples().value())) {
      std::deque<int32_t>& expected = expected_.at(token.id);
      ASSERT_EQ(token.sample->token, expected.front());
      expected.pop_front();
      ASSERT_EQ(token.finish != FinishReason::kNone, expected.empty());
      if (expected.empty()) expected_.erase(token.id);
    }
  }

  void CheckPages() const {
    std::vector<int> owners(kv_pages_);
    for (const int32_t page : scheduler_.free_pages()) ++owners.at(page);
    for (const auto& [id, tokens] : expected_) {
      for (const int32_t page : scheduler_.PagesOf(id)) ++owners.at(page);
    }
    ASSERT_EQ(std::ranges::count(owners, 1), kv_pages_);
  }

  std::mt19937 random_;
  const BatchLimits limits_ = {.tokens = Between(1, 24),
                               .query_tokens = Between(1, 24),
                               .sequences = Between(1, 6),
                               .pages = Between(4, 24),
                               .adjustments = Between(toy::kVocabSize, 40),
                               .page_tokens = Between(1, 4),
                               .pool_rows = std::max(Between(-4, 12), 0)};
  const int kv_pages_ = Between(2, 16);
  toy::Program program_{toy::Describe(limits_)};
  toy::ToyDevice device_{limits_.page_tokens};
  StepRunner runner_ = StepRunner::Create(program_.get(), device_).value();
  Scheduler scheduler_{runner_.limits(), kv_pages_};
  Batch batch_;
  std::map<SequenceId, std::deque<int32_t>> expected_;  // What each unfinished sequence has still to generate.
  SequenceId next_id_ = 0;
  int preemptions_ = 0;
  std::set<std::pair<SequenceId, int>> encoded_;
  int repeated_encodings_ = 0;
};

TEST(Scheduler, AnyEventsLoseNoPageOrPoolRowAndEndEverySequenceAsIfAlone) {
  int preemptions = 0;
  int repeated_encodings = 0;
  for (int seed = 0; seed < 200 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Simulation simulation(seed);
    simulation.Run();
    preemptions += simulation.preemptions();
    repeated_encodings += simulation.repeated_encodings();
  }
  EXPECT_GT(preemptions, 100);
  EXPECT_GT(repeated_encodings, 100);
}

TEST(SamplerState, CountsThePromptForRepetitionAlone) {
  const SamplingSettings settings = {
      .repetition_penalty = 2, .presence_penalty = 0.5, .frequency_penalty = 0.25, .logit_bias = {{3, 10}, {4, -1}}};
  SamplerState sampler(settings, std::vector<int32_t>{1, 2, 1});
  for (const int32_t token : {2, 3, 3}) sampler.Record(token);
  using testing::FieldsAre;
  EXPECT_THAT(sampler.adjustments(), testing::UnorderedElementsAre(FieldsAre(1, 2, 0), FieldsAre(2, 2, -0.75),
                                                                   FieldsAre(3, 2, 9), FieldsAre(4, 1, -1)));
}

TEST(SamplerState, NeighbouringSeedsAndTokensShareNoNoise) {
  std::set<std::pair<unsigned, unsigned>> seen;
  for (uint64_t seed = 0; seed < 30; ++seed) {
    const SamplerState sampler({.seed = seed}, {});
    for (int index = 0; index < 30; ++index)
      seen.emplace(sampler.Row(index, 0).seed_low, sampler.Row(index, 0).seed_high);
  }
  EXPECT_EQ(seen.size(), 900);
}

}  // namespace
}  // namespace vlmc
