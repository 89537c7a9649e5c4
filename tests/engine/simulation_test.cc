// The scheduler under random limits and random events, against sequences that run alone.
#include <algorithm>
#include <map>
#include <random>

#include "runtime/engine/scheduler.h"
#include "tests/engine/toy_model.h"

namespace vlmc {
namespace {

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

using Samples = std::deque<std::pair<int32_t, float>>;

// What a sequence scores and generates with no scheduler, pages or neighbours.
Samples SampleAlone(const Request& request) {
  SamplerState sampler(request, toy::kVocabSize);
  std::vector<int32_t> context;
  Samples samples;
  const auto append = [&](int32_t token) {
    context.push_back(CellOf(token, static_cast<int>(context.size()), request.visuals.get()));
  };
  const auto sample = [&](const Batch& batch) {
    const ports::Sample result = toy::SampleOf(context, batch.sampling.front(), batch.adjustments, batch.masks);
    samples.emplace_back(result.token, result.logprob);
    return result.token != ports::kNoToken;
  };
  for (const int32_t token : request.prompt) {
    Batch batch;
    AddScoringRow(token, 0, batch);
    if (request.prompt_logprobs && !context.empty() && !sample(batch)) return samples;
    append(token);
  }
  for (int index = 0; index < request.max_tokens; ++index) {
    Batch batch;
    sampler.AddRow(index, batch);
    if (!sample(batch) || sampler.Record(samples.back().first) != FinishReason::kNone) break;
    append(samples.back().first);
  }
  return samples;
}

// The runner refuses any batch beyond the limits.
class Simulation {
 public:
  Simulation(int seed, std::map<std::string, int64_t>& seen) : random_(seed), seen_(seen) {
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
    const EngineStats stats = scheduler_.stats();
    EXPECT_EQ(stats.running + stats.waiting + stats.kv_pages_in_use + stats.pool_rows_in_use, 0);
    seen_["preemptions"] += stats.preemptions;
    seen_["prefix hits"] += stats.prefix_hits;
    seen_["vision hits"] += stats.vision_hits;
  }

 private:
  int Between(int least, int most) { return std::uniform_int_distribution(least, most)(random_); }

  // Pieces of any size that the pool holds, whose rows are shuffled and have text among them.
  VisualPrompt RandomVisuals(int prompt_length) {
    VisualPrompt visuals;
    for (int first = Between(0, 3); first < prompt_length;) {
      const int span = Between(1, std::min(prompt_length - first, limits_.pool_rows + 2));
      std::vector<uint8_t> pixels(Between(std::max(span - 2, 1), std::min(span, limits_.pool_rows)));
      for (uint8_t& pixel : pixels) pixel = Between(1, 2);
      VisualPiece& piece = visuals.pieces.emplace_back(toy::PieceOf(first, pixels));
      piece.rows.resize(span, -1);
      std::ranges::shuffle(piece.rows, random_);
      first += span + Between(0, 3);
    }
    if (!visuals.pieces.empty() && Between(0, 1) == 0) {
      for (int index = 0; index < prompt_length; ++index) {
        const int place = index < visuals.pieces.front().first_token ? index : Between(0, index);
        visuals.positions.push_back({place, index, index});
      }
      visuals.position_shift = Between(-prompt_length, 9);
    }
    for (const VisualPiece& piece : visuals.pieces) {
      Digest digest = Chained(piece.digest, std::as_bytes(std::span(piece.rows)));
      digest = Chained(Chained(digest, std::as_bytes(std::span(visuals.positions))), visuals.position_shift);
      visuals.spans.push_back({piece.first_token, piece.first_token + static_cast<int>(piece.rows.size()), digest});
    }
    return visuals;
  }

  // Often an earlier prompt again, or its tokens with other images, or its start.
  void ChoosePrompt(int most, Request& request) {
    const int kind = prompts_.empty() ? 0 : Between(0, 3);
    if (kind > 0) request = prompts_[Between(0, static_cast<int>(prompts_.size()) - 1)];
    if (kind == 1) return;
    if (kind != 2) {
      request.prompt.resize(Between(1, most));
      for (int32_t& token : std::span(request.prompt).subspan(kind == 0 ? 0 : request.prompt.size() / 2))
        token = Between(0, toy::kPoison);
    }
    request.visuals = nullptr;
    if (limits_.pool_rows > 0 && Between(0, 3) > 0) {
      request.visuals = std::make_shared<const VisualPrompt>(RandomVisuals(static_cast<int>(request.prompt.size())));
    }
    prompts_.push_back(request);
  }

  void Arrive() {
    const int context = std::min(kv_pages_, limits_.pages) * limits_.page_tokens;
    Request request;
    ChoosePrompt(context - 1, request);
    request.max_tokens = Between(1, context - static_cast<int>(request.prompt.size()));
    const auto sometimes = [&] { return Between(0, 5) == 0; };
    SamplingSettings& sampling = request.sampling;
    sampling.seed = random_();
    if (sometimes()) request.priority = Between(-1, 1);
    if (sometimes()) request.prompt_logprobs = 0;
    if (sometimes()) request.stop_token_ids = {Between(0, 12), Between(0, 12)};
    if (sometimes()) sampling.min_tokens = Between(0, 5);
    if (sometimes()) sampling.repetition_penalty = 2;
    if (sometimes()) sampling.presence_penalty = 1;
    if (sometimes()) sampling.no_repeat_ngram.size = 2;
    if (sometimes()) sampling.grammar = std::make_shared<toy::ToyGrammar>();
    for (int token = Between(-12, 12); token >= 0; --token) sampling.logit_bias.push_back({token, 1});
    expected_[next_id_] = SampleAlone(request);
    scheduler_.Add(next_id_++, std::move(request));
  }

  void Cancel(SequenceId id) {
    scheduler_.Cancel(id);
    expected_.erase(id);
  }

  void Schedule() {
    if (!scheduler_.Schedule(batch_)) return;
    ASSERT_EQ(runner_.Submit(batch_), absl::OkStatus());
    seen_["late samples"] += batch_.samples_later ? 1 : 0;
    for (const Batch::Encoding& encoding : batch_.encodings) seen_["pauses"] += encoding.steps.finishes() ? 0 : 1;
  }

  void Finish() {
    if (scheduler_.batches_in_flight() == 0) return;
    for (const Scheduler::Token& token : scheduler_.Finish(runner_.WaitForSamples().value())) {
      Samples& expected = expected_.at(token.id);
      ASSERT_EQ(std::pair(token.sample->token, token.sample->logprob), expected.front());
      expected.pop_front();
      ASSERT_EQ(token.finish != FinishReason::kNone, expected.empty());
      if (expected.empty()) expected_.erase(token.id);
    }
    if (scheduler_.FillSampling(batch_)) {
      ASSERT_EQ(runner_.SubmitSampling(batch_), absl::OkStatus());
    }
  }

  void CheckPages() const {
    std::vector<int> users(kv_pages_);
    for (const auto& [id, tokens] : expected_) {
      for (const int32_t page : scheduler_.PagesOf(id)) ++users.at(page);
    }
    for (int page = 0; page < kv_pages_; ++page) ASSERT_EQ(scheduler_.pages().UsersOf(page), users[page]);
    ASSERT_EQ(scheduler_.pages().available(), std::ranges::count(users, 0));
  }

  std::mt19937 random_;
  std::map<std::string, int64_t>& seen_;
  const BatchLimits limits_ = {.tokens = Between(1, 24),
                               .query_tokens = Between(1, 24),
                               .sequences = Between(1, 6),
                               .pages = Between(4, 24),
                               .adjustments = Between(toy::kVocabSize, 40),
                               .page_tokens = Between(1, 4),
                               .rows = Between(6, 8),
                               .vocab_size = toy::kVocabSize,
                               .pool_rows = std::max(Between(-4, 12), 0)};
  const int kv_pages_ = Between(2, 16);
  toy::Program program_{toy::Describe(limits_)};
  toy::ToyDevice device_{limits_.page_tokens};
  StepRunner runner_ = StepRunner::Create(program_.get(), device_).value();
  Scheduler scheduler_{runner_.limits(),
                       kv_pages_,
                       {.enabled = Between(0, 5) > 0, .most_idle_pages = Between(0, 30)},
                       WorkBudget(program_.get(), Between(1, 40))};
  Batch batch_;
  std::map<SequenceId, Samples> expected_;  // What each unfinished sequence has still to generate.
  SequenceId next_id_ = 0;
  std::vector<Request> prompts_;
};

TEST(Scheduler, AnyEventsLoseNoPageOrPoolRowAndEndEverySequenceAsIfAlone) {
  std::map<std::string, int64_t> seen;
  for (int seed = 0; seed < 300 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Simulation(seed, seen).Run();
  }
  EXPECT_THAT(seen, testing::AllOf(testing::SizeIs(5), testing::Each(testing::Pair(testing::_, testing::Gt(100)))));
}

}  // namespace
}  // namespace vlmc
