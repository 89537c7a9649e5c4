#include "runtime/engine/engine.h"

#include <cmath>
#include <future>
#include <random>

#include "tests/engine/toy_model.h"

namespace vlmc {
namespace {

using testing::ElementsAre;
using toy::FailsWith;

std::vector<std::vector<int32_t>> TokensOf(Engine& engine, const std::vector<Request>& requests) {
  std::vector<std::vector<int32_t>> tokens(requests.size());
  EXPECT_EQ(engine.Generate(requests, [&](const Output& output) { tokens[output.index].push_back(output.token); }),
            absl::OkStatus());
  return tokens;
}

struct Text {
  std::vector<std::string> pieces;
  FinishReason finish;
};

// The text that the model's `tokens` become.
Text TextOf(const std::vector<int32_t>& tokens, Request request = {}) {
  toy::Model model;
  model.device.script = tokens;
  model.device.script.insert(model.device.script.begin(), 0);
  request.prompt = {0};
  request.max_tokens = tokens.size();
  Text text;
  const auto collect = [&](const Output& output) {
    text.pieces.push_back(output.text);
    text.finish = output.finish;
  };
  EXPECT_EQ(model.engine.Generate({request}, collect), absl::OkStatus());
  return text;
}

// Submits one request, and returns how it will end.
std::future<absl::Status> Start(Engine& engine, Request request, Engine::Ticket* ticket = nullptr) {
  const auto end = std::make_shared<std::promise<absl::Status>>();
  const auto submitted = engine.Submit({std::move(request)}, [end](const Output& output) {
    if (output.finish != FinishReason::kNone) end->set_value(output.error);
  });
  if (!submitted.ok()) end->set_value(submitted.status());
  if (ticket != nullptr) *ticket = submitted.value();
  return end->get_future();
}

TEST(Engine, SeededRequestsAreTheSameAloneAndInACrowdThatRunsAhead) {
  std::vector<Request> requests;
  for (int index = 0; index < 12; ++index) {
    requests.push_back(
        {.prompt = std::vector<int32_t>(1 + 2 * index, 1), .sampling = {.seed = index}, .max_tokens = 30});
  }
  toy::Model crowded;
  const auto together = TokensOf(crowded.engine, requests);
  EngineOptions options = toy::Options();
  options.run_ahead = false;
  toy::Model lone(options);
  for (size_t index = 0; index < requests.size(); ++index) {
    EXPECT_THAT(TokensOf(lone.engine, {requests[index]}), ElementsAre(together[index]));
  }
  EXPECT_GT(crowded.device.jobs_run_ahead, 0);
  EXPECT_EQ(lone.device.jobs_run_ahead, 0);
}

TEST(Engine, DrawsSeedsAndRunsToTheEndOfTheContext) {
  toy::Model model;
  const auto tokens = TokensOf(model.engine, {{.prompt = {1}}, {.prompt = {1}}});
  EXPECT_EQ(tokens[0].size(), 63);
  EXPECT_NE(tokens[0], tokens[1]);
}

TEST(Engine, HoldsBackPartialCharactersAndStopPrefixes) {
  EXPECT_THAT(TextOf({10, 11, 12, 8}).pieces, ElementsAre("", "", "€", "\uFFFD"));
  EXPECT_THAT(TextOf({0, 0, 2, 0}, {.stop = {"ab"}}).pieces, ElementsAre("", "a", "ac", "a"));
  const Text stopped = TextOf({2, 0, 4, 2, 2}, {.stop = {"ab"}});
  EXPECT_THAT(stopped.pieces, ElementsAre("c", "", ""));
  EXPECT_EQ(stopped.finish, FinishReason::kStop);
}

TEST(Engine, StopTokensEndTheTextAndAddNone) {
  EXPECT_THAT(TextOf({0, toy::kEndToken, 1}, {.skip_special_tokens = false}).pieces, ElementsAre("a", ""));
  EXPECT_THAT(TextOf({0, toy::kEndToken, 1}, {.ignore_eos = true}).pieces, ElementsAre("a", "", "b"));
  const Request own_stop = {.stop_token_ids = {1}, .ignore_eos = true, .skip_special_tokens = false};
  EXPECT_THAT(TextOf({toy::kEndToken, 1, 2}, own_stop).pieces, ElementsAre("<s>", ""));
}

TEST(Engine, KeepsStopsAndSpecialTokensOnRequest) {
  EXPECT_THAT(TextOf({0, 1, 2}, {.stop = {"b"}, .include_stop_str_in_output = true}).pieces, ElementsAre("a", "b"));
  EXPECT_THAT(TextOf({1, 0, 1}, {.sampling = {.min_tokens = 1}, .stop = {"b"}}).pieces, ElementsAre("b", "a", ""));
  const Request shown = {.ignore_eos = true, .shown_special_tokens = {toy::kEndToken}};
  EXPECT_THAT(TextOf({toy::kEndToken, 1}, shown).pieces, ElementsAre("<s>", "b"));
}

TEST(StopStrings, GiveTheSameTextHoweverItIsSplit) {
  std::mt19937 random(1);
  const auto letters = [&](size_t count) {
    std::string text(count, ' ');
    for (char& letter : text) letter = static_cast<char>('a' + random() % 3);
    return text;
  };
  for (int trial = 0; trial < 2000; ++trial) {
    const std::string text = letters(20);
    const std::vector<std::string> stops = {letters(2 + random() % 3), letters(5)};
    std::string expected = text;
    for (size_t end = text.size(); end > 0; --end) {
      for (const std::string& stop : stops) {
        if (text.substr(0, end).ends_with(stop)) expected = text.substr(0, end - stop.size());
      }
    }
    StopStrings filter(stops);
    std::string streamed;
    for (size_t at = 0, size = 0; at < text.size() && !filter.stopped(); at += size) {
      size = random() % 8;
      streamed += filter.Push(text.substr(at, size));
    }
    ASSERT_EQ(streamed + filter.Flush(), expected) << text << " " << stops[0] << " " << stops[1];
  }
}

TEST(Engine, BadLogitsFailOneRequestAlone) {
  toy::Model model;
  auto healthy = Start(model.engine, {.prompt = {1}});
  EXPECT_THAT(Start(model.engine, {.prompt = {toy::kPoison}}).get(), FailsWith("logits are not finite"));
  EXPECT_EQ(healthy.get(), absl::OkStatus());
  EXPECT_EQ(model.engine.health(), absl::OkStatus());
}

TEST(Engine, ADeviceErrorFailsEverything) {
  toy::Model model;
  model.device.Allow(0);
  std::vector<std::future<absl::Status>> ends(6);
  for (auto& end : ends) end = Start(model.engine, {.prompt = {1}});
  model.device.broken = true;
  model.device.Allow();
  const auto fails = FailsWith("the device failed: the toy caught fire");
  for (auto& end : ends) EXPECT_THAT(end.get(), fails);
  EXPECT_THAT(model.engine.WaitUntilEnded(), fails);
  EXPECT_THAT(model.engine.health(), fails);
  EXPECT_THAT(Start(model.engine, {.prompt = {1}}).get(), fails);
}

TEST(Engine, IsUnhealthyWhileAStepHangs) {
  EngineOptions options = toy::Options();
  options.hang_timeout = {};
  toy::Model model(options);
  model.device.Allow(0);
  EXPECT_EQ(model.engine.health(), absl::OkStatus());
  auto end = Start(model.engine, {.prompt = {1}});
  while (model.engine.health().ok()) std::this_thread::yield();
  EXPECT_THAT(model.engine.health(), FailsWith("has not finished a step"));
  model.device.Allow();
  EXPECT_EQ(end.get(), absl::OkStatus());
  EXPECT_EQ(model.engine.health(), absl::OkStatus());
}

TEST(Engine, BoundsThePixelsThatItHolds) {
  BatchLimits limits = toy::kLimits;
  limits.pool_rows = 8;
  EngineOptions options = toy::Options();
  options.max_pixel_bytes = 1;
  toy::Model model(options, toy::Describe(limits));
  model.device.pool.resize(limits.pool_rows);
  model.device.Allow(0);
  const Request request = {
      .prompt = {1, 1},
      .visuals = std::make_shared<const VisualPrompt>(VisualPrompt{.pieces = {toy::PieceOf(0, {1, 2})}})};
  auto first = Start(model.engine, request);
  EXPECT_THAT(Start(model.engine, request).get(), FailsWith("of images and video"));
  model.device.Allow();
  EXPECT_EQ(first.get(), absl::OkStatus());
  EXPECT_EQ(Start(model.engine, request).get(), absl::OkStatus());
}

TEST(Engine, StoppingIsNotAFailure) {
  toy::Model model;
  model.engine.Stop();
  EXPECT_EQ(model.engine.WaitUntilEnded(), absl::OkStatus());
  EXPECT_THAT(Start(model.engine, {.prompt = {1}}).get(), FailsWith("has been stopped"));
}

TEST(Engine, TheQueueIsBoundedAndCancellingMakesRoom) {
  EngineOptions options = toy::Options();
  options.max_unfinished = 2;
  toy::Model model(options);
  model.device.Allow(0);
  Engine::Ticket ticket{};
  auto cancelled = Start(model.engine, {.prompt = {1}}, &ticket);
  auto other = Start(model.engine, {.prompt = {1}});
  EXPECT_THAT(Start(model.engine, {.prompt = {1}}).get(), FailsWith("the queue is full at 2"));
  model.engine.Cancel(ticket);
  model.device.Allow();
  EXPECT_EQ(other.get(), absl::OkStatus());
  EXPECT_THROW(cancelled.get().IgnoreError(), std::future_error);  // Its listener was dropped unfinished.
  EXPECT_EQ(TokensOf(model.engine, {{.prompt = {1}}, {.prompt = {2}}}).size(), 2);
}

TEST(Engine, RefusesWhatItCannotRun) {
  toy::Model model;
  const auto refusal = [&](Request request) { return Start(model.engine, std::move(request)).get(); };
  EXPECT_THAT(refusal({}), FailsWith("prompt: must have at least one token"));
  const auto visuals = std::make_shared<const VisualPrompt>(VisualPrompt{.pieces = {toy::PieceOf(0, {1})}});
  EXPECT_THAT(refusal({.prompt = {1}, .visuals = visuals}), FailsWith("beyond the plan's limit of 0"));
  EXPECT_THAT(refusal({.prompt = {-1}}), FailsWith("prompt: token id -1 is outside the vocabulary"));
  EXPECT_THAT(refusal({.prompt = std::vector<int32_t>(64)}), FailsWith("maximum context length is 64 tokens"));
  EXPECT_THAT(refusal({.prompt = {1}, .max_tokens = 64}), FailsWith("ask for at most 63, not 64"));
  EXPECT_THAT(refusal({.prompt = {1}, .sampling = {.temperature = NAN}}), FailsWith("temperature: must be from 0"));
}

TEST(Prompter, ReadsATopKOf1AsGreedyByDefault) {
  fb::ProgramT description = toy::Describe();
  description.text->sampling = std::make_unique<fb::SamplingDefaultsT>(
      fb::SamplingDefaultsT{.temperature = 0.1F, .top_p = 0.001F, .top_k = 1, .repetition_penalty = 1.5});
  const SamplingSettings defaults = Prompter::Load(*toy::Program(description).get().text())->sampling_defaults();
  EXPECT_EQ(defaults.temperature, 0);
  EXPECT_EQ(defaults.top_k, 0);
  EXPECT_EQ(defaults.top_p, 1);
  EXPECT_EQ(defaults.repetition_penalty, 1.5);
}

TEST(Prompter, SaysWhatThePlanLacks) {
  fb::ProgramT description = toy::Describe();
  const auto load = [&] { return Prompter::Load(*toy::Program(description).get().text()).value(); };
  StageTimes times;
  const auto chat = [&] { return load().EncodeChat(Json::object(), {}, times); };
  description.text->chat_template = "{% if %}";
  EXPECT_THAT(chat(), FailsWith("chat template cannot be used"));
  description.text->chat_template.clear();
  EXPECT_THAT(chat(), FailsWith("the model has no chat template"));
  EXPECT_THAT(load().EncodeText("c").value(), ElementsAre(2));
  description.text->tokenizer_json.clear();
  EXPECT_THAT(load().EncodeText("c"), FailsWith("the plan has no tokenizer"));
}

}  // namespace
}  // namespace vlmc
