#include "runtime/tool_calls/reply_parser.h"

#include <random>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "gmock/gmock.h"
#include "runtime/tool_calls/call_ids.h"
#include "tests/tool_calls/fixtures.h"

namespace vlmc {
namespace {

using enum CallFormat;
using testing::MatchesRegex;

// As "(reasoning)content|name arguments|name arguments".
std::string Describe(const ReplyDelta& reply) {
  std::string text = reply.reasoning.empty() ? reply.content : absl::StrCat("(", reply.reasoning, ")", reply.content);
  for (const CallDelta& call : reply.calls) absl::StrAppend(&text, "|", call.name, " ", call.arguments);
  return text;
}

void JoinAsAClient(const ReplyDelta& delta, ReplyDelta& reply) {
  reply.reasoning += delta.reasoning;
  reply.content += delta.content;
  for (const CallDelta& call : delta.calls) {
    const bool first = !call.name.empty();
    EXPECT_EQ(call.id.empty(), !first);
    if (first) reply.calls.push_back({.name = call.name});
    ASSERT_EQ(call.index + 1, reply.calls.size());
    reply.calls.back().arguments += call.arguments;
  }
}

ReplyDelta ParseInPieces(const ReplyRules& rules, std::string_view text, size_t longest, std::mt19937& random) {
  ReplyParser parser(std::make_shared<const ReplyRules>(rules));
  ReplyDelta reply;
  ReplyDelta delta;
  while (!text.empty()) {
    const std::string_view piece = text.substr(0, random() % (longest + 1));
    text.remove_prefix(piece.size());
    parser.Push(piece, delta);
    JoinAsAClient(std::exchange(delta, {}), reply);
  }
  parser.Finish(delta);
  JoinAsAClient(delta, reply);
  EXPECT_EQ(parser.called(), !reply.calls.empty());
  return reply;
}

std::string Parse(const ReplyRules& rules, std::string_view text) {
  std::string whole = Describe(ParseWhole(rules, text));
  std::mt19937 random(text.size());
  for (const size_t longest : {1, 4, 20})
    EXPECT_EQ(Describe(ParseInPieces(rules, text, longest, random)), whole) << text;
  return whole;
}

std::string Parse(CallFormat format, std::string_view text) { return Parse(RulesFor(format), text); }
std::string Parse(Reasoning start, std::string_view text) { return Parse(RulesFor(kHermes, start), text); }

std::string Tagged(std::string_view json) { return absl::StrCat("<tool_call>\n", json, "\n</tool_call>"); }

const std::string kCallF = R"({"name": "f", "arguments": {"a": [1, {"b": "é"}]}})";
const std::string kCallGo = R"({"name": "go", "arguments": {}})";
const std::string kBothCalls = R"(|f {"a": [1, {"b": "é"}]}|go {})";

TEST(ReplyParser, ReadsHermes) {
  EXPECT_EQ(Parse(kHermes, Tagged(kCallF) + "\n" + Tagged(kCallGo) + "\n"), kBothCalls);
  EXPECT_EQ(Parse(kHermes, Tagged(kCallF + "\n" + kCallGo)), kBothCalls);
  EXPECT_EQ(Parse(kHermes, "Let me see.\n\n" + Tagged(kCallGo)), "Let me see.|go {}");
  EXPECT_EQ(Parse(kHermes, "a <" + Tagged(kCallGo) + " b\n"), "a < b\n|go {}");
  EXPECT_EQ(Parse(kHermes, Tagged(kCallGo) + "\nDone"), "Done|go {}");
  EXPECT_EQ(Parse(kHermes, Tagged(R"({"name":"f","arguments":{"a":"}\"</tool_call>\\"}})")),
            R"(|f {"a":"}\"</tool_call>\\"})");
}

TEST(ReplyParser, ReadsLlama) {
  EXPECT_EQ(Parse(kLlama, R"( {"name": "f", "parameters": {"a": 1}})"), R"(|f {"a": 1})");
  EXPECT_EQ(Parse(kLlama, R"({"type": "function", "name": "f", "parameters": {}})"), "|f {}");
  EXPECT_EQ(Parse(kLlama, "<|python_tag|>" + kCallF + "; " + kCallGo + ";"), kBothCalls);
  EXPECT_EQ(Parse(kLlama, "Wait. <|python_tag|>" + kCallGo), "Wait.|go {}");
}

TEST(ReplyParser, ReadsBothOfMistrals) {
  for (const CallFormat format : {kMistralArray, kMistralArgs}) {
    EXPECT_EQ(Parse(format, absl::StrCat("[TOOL_CALLS] [", kCallF, ", ", kCallGo, "]")), kBothCalls);
    EXPECT_EQ(Parse(format, R"([1][TOOL_CALLS][{"name": "f", "arguments": {}, "id": "123456789"}] ok)"), "[1] ok|f {}");
    EXPECT_EQ(Parse(format, R"([TOOL_CALLS]f[ARGS]{"a": 1}[TOOL_CALLS]go[CALL_ID]123456789[ARGS]{}[TOOL_CALLS]f{})"),
              R"(|f {"a": 1}|go {}|f {})");
  }
}

TEST(ReplyParser, TakesArgumentsInOtherForms) {
  EXPECT_EQ(Parse(kHermes, Tagged(R"({"arguments": {"name": "go"}, "name": "f"})")), R"(|f {"name": "go"})");
  EXPECT_EQ(Parse(kHermes, Tagged(R"({"name": "f", "arguments": "{\"a\": 1}"})")), R"(|f {"a": 1})");
  EXPECT_EQ(Parse(kHermes, Tagged(R"({"name": "f", "arguments": null})")), "|f {}");
  EXPECT_EQ(Parse(kHermes, Tagged(R"({"id": 7, "name": "\u0066"})")), "|f {}");
}

TEST(ReplyParser, LeavesWhatOnlyLooksLikeACall) {
  const std::vector<std::pair<CallFormat, std::string>> cases = {
      {kHermes, " Write <tool_call> and then </tool_call>. <tool_\n"},
      {kHermes, Tagged(R"({"name": "unknown", "arguments": {}})")},
      {kHermes, Tagged(R"({"name": "f", "arguments": [1]})")},
      {kHermes, Tagged(R"({"name": 1, "arguments": {}})")},
      {kHermes, Tagged(R"({"arguments": {}})")},
      {kHermes, Tagged("{'name': 'f'}")},
      {kHermes, kCallGo},
      {kLlama, R"({"name": "Ada", "age": 36})"},
      {kLlama, R"({"name": "f", "description": "", "parameters": {}})"},
      {kLlama, "For example " + kCallGo},
      {kLlama, "<|python_tag|>print({})"},
      {kLlama, " \n{}"},
      {kMistralArray, "[TOOL_CALLS] is a marker, and [TOOL_CALLS][] is empty"},
      {kMistralArgs, "[TOOL_CALLS]unknown[ARGS]{} [TOOL_CALLS]f[OTHER]{}"},
  };
  for (const auto& [format, text] : cases) EXPECT_EQ(Parse(format, text), text);
  EXPECT_EQ(Parse(ReplyRules{}, "<think>a</think>" + Tagged(kCallGo)), "<think>a</think>" + Tagged(kCallGo));
}

TEST(ReplyParser, KeepsAllOfAFlawedCall) {
  EXPECT_EQ(Parse(kHermes, Tagged(R"({"name": "f", "arguments": {"a": 1})") + Tagged(kCallGo)), R"(|f {"a": 1}|go {})");
  EXPECT_EQ(Parse(kHermes, Tagged(R"({"name": "f", "arguments": {'a': [1)") + Tagged(kCallGo)), "|f {'a': [1\n|go {}");
  EXPECT_EQ(Parse(kHermes, Tagged(R"({"name": "f", "arguments": {}, "why": 1})")), ", \"why\": 1}\n</tool_call>|f {}");
  EXPECT_EQ(Parse(kHermes, "<tool_call>" + Tagged(kCallGo)), "<tool_call>|go {}");
  EXPECT_EQ(Parse(kMistralArray, "[TOOL_CALLS][" + kCallGo + R"(, {"name": "x"}])"), R"(, {"name": "x"}]|go {})");
}

TEST(ReplyParser, KeepsAllOfACallThatIsCutOff) {
  const std::string arguments = R"({"a": ["b\"", 1]})";
  const std::vector<std::tuple<CallFormat, std::string, std::string>> cases = {
      {kHermes, "<tool_call>\n{\"name\": \"f\", \"arguments\": ", "}\n</tool_call>"},
      {kLlama, R"(<|python_tag|>{"name": "f", "parameters": )", "}"},
      {kMistralArray, R"([TOOL_CALLS][{"name": "f", "arguments": )", "}]"},
      {kMistralArgs, "[TOOL_CALLS]f[ARGS]", ""},
  };
  for (const auto& [format, head, tail] : cases) {
    const std::string text = absl::StrCat(head, arguments, tail);
    for (size_t size = 0; size <= text.size(); ++size) {
      EXPECT_EQ(Parse(format, text.substr(0, size)),
                size <= head.size() ? head.substr(0, size) : "|f " + arguments.substr(0, size - head.size()));
    }
  }
}

TEST(ReplyParser, PassesTextOnAtOnce) {
  ReplyParser parser(std::make_shared<const ReplyRules>(RulesFor(kHermes, Reasoning::kMayOpen)));
  const auto push = [&](std::string_view text) {
    ReplyDelta delta;
    parser.Push(text, delta);
    return Describe(delta);
  };
  EXPECT_EQ(push("<think>Hm"), "(Hm)");
  EXPECT_EQ(push("</think>Yes <tool"), "Yes");
  EXPECT_EQ(push(R"(_call>{"name": "f", "arguments": {)"), "|f {");
  EXPECT_EQ(push(R"("a": "lo)"), R"(| "a": "lo)");
}

TEST(ReplyParser, DropsLaterCallsIfTheyMayNotBeParallel) {
  ReplyRules rules = RulesFor(kHermes);
  rules.parallel_calls = false;
  EXPECT_EQ(Parse(rules, Tagged(kCallGo) + Tagged(kCallF) + "End"), "End|go {}");
}

TEST(ReplyParser, SplitsReasoning) {
  using enum Reasoning;
  EXPECT_EQ(Parse(kMayOpen, "\n<think>\na <</b\n\nc\n</think>\n\n  d</think>"), "(a <</b\n\nc)  d</think>");
  EXPECT_EQ(Parse(kMayOpen, "<think>\n\n</think>\n\nb"), "b");
  EXPECT_EQ(Parse(kMayOpen, "<think>a\n</thi"), "(a\n</thi)");
  EXPECT_EQ(Parse(kMayOpen, " <thin"), " <thin");
  EXPECT_EQ(Parse(kMayOpen, "Use <think>a</think>"), "Use <think>a</think>");
  EXPECT_EQ(Parse(kMayOpen, "<think>" + Tagged(kCallF) + "</think>\n" + Tagged(kCallGo)),
            "(" + Tagged(kCallF) + ")|go {}");
  EXPECT_EQ(Parse(RulesFor(kLlama, kMayOpen), "<think>a</think>\n" + kCallGo), "(a)|go {}");
  EXPECT_EQ(Parse(kOpen, "\na\n</think>\nb"), "(a)b");
  EXPECT_EQ(Parse(kOpen, "</think>b"), "b");
  EXPECT_EQ(Parse(kOpen, "<think>a</think>b"), "(a)b");
  EXPECT_EQ(Parse(kOpen, "<th"), "(<th)");
  EXPECT_EQ(Parse(kClosed, "<think>a</think>b"), "<think>a</think>b");
}

// Digits are never syntax here, so each must come out, whatever surrounds it.
TEST(ReplyParser, LosesNothingOfRandomTextHoweverItIsSplit) {
  const std::vector<std::string> fragments = absl::StrSplit(
      "<think>~</think>~<tool_call>~</tool_call>~<|python_tag|>~[TOOL_CALLS]~[TOOL_CALLS]f[ARGS]~"
      R"({"name": "go"~, "arguments": ~, "arguments": {~"name"~{"name": "f", "arguments": {~{"name": "f"}~)"
      "{~}~}~[~]~\"~\\~:~,~;~<~</~ ~\n~é~7~7~7",
      '~');
  std::mt19937 random(1);
  int with_calls = 0;
  for (int round = 0; round < 3000; ++round) {
    const CallFormat format = std::array{kHermes, kLlama, kMistralArray}[round % 3];
    std::string text;
    for (size_t count = random() % 24; count > 0; --count) {
      if (random() % 4 == 0) text += CallOpener(format);
      text += fragments[random() % fragments.size()];
    }
    const ReplyRules rules = RulesFor(format, Reasoning(random() % 3));
    const std::string reply = Parse(rules, text);
    ASSERT_EQ(std::ranges::count(reply, '7'), std::ranges::count(text, '7')) << text;
    const bool called = !ParseWhole(rules, text).calls.empty();
    ASSERT_TRUE(called || rules.reasoning != Reasoning::kClosed || reply == text) << text;
    with_calls += called;
  }
  EXPECT_GT(with_calls, 300);
}

// Reading held text again for each piece would take hours.
TEST(ReplyParser, TakesLongTextsInSmallPieces) {
  std::mt19937 random(2);
  const auto parse = [&](const std::string& text) {
    return Describe(ParseInPieces(RulesFor(kHermes, Reasoning::kMayOpen), text, 8, random));
  };
  const std::string nested(300'000, '[');
  EXPECT_TRUE(parse(R"(<tool_call>{"name": "f", "arguments": {)" + nested) == "|f {" + nested);
  for (const std::string& text : {R"(<tool_call>{"arguments": {)" + nested, std::string(300'000, '\n')}) {
    EXPECT_TRUE(parse(text) == text);
  }
}

TEST(CallIds, SuitEachFormat) {
  const ReplyDelta reply = ParseWhole(RulesFor(kMistralArgs), "[TOOL_CALLS]f{}[TOOL_CALLS]f{}");
  ASSERT_EQ(reply.calls.size(), 2);
  EXPECT_THAT(reply.calls[0].id, MatchesRegex("[0-9A-Za-z]{9}"));
  EXPECT_NE(reply.calls[0].id, reply.calls[1].id);
  EXPECT_THAT(NewCallId(kHermes), MatchesRegex("call_[0-9A-Za-z]{24}"));

  EXPECT_EQ(AcceptedCallId("call_1", kHermes), "call_1");
  EXPECT_EQ(AcceptedCallId("abcDEF123", kMistralArray), "abcDEF123");
  for (const char* id : {"", "1", "call_1234", "toolu_01A09q90qw90lq917835lq9"}) {
    EXPECT_THAT(AcceptedCallId(id, kMistralArray), MatchesRegex("[0-9A-Za-z]{9}"));
  }
  EXPECT_NE(AcceptedCallId("a_123456789", kMistralArray), AcceptedCallId("b_123456789", kMistralArray));
}

}  // namespace
}  // namespace vlmc
