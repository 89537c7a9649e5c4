#include "runtime/tool_calls/reply_syntax.h"

#include "gmock/gmock.h"
#include "tests/outcome.h"
#include "tests/tool_calls/fixtures.h"

namespace vlmc {
namespace {

using enum CallFormat;
using enum Reasoning;
using testing::ElementsAre;
using testing::IsEmpty;

ReplySyntax Detect(std::string_view source) { return DetectReplySyntax(source, "auto", "auto").value(); }

TEST(ReplySyntax, FollowsTheTemplate) {
  EXPECT_EQ(Detect("").calls, kNone);
  EXPECT_EQ(Detect("<tool_call>").calls, kHermes);
  EXPECT_EQ(Detect("<tool_call><function=").calls, kNone);
  EXPECT_EQ(Detect(R"(ipython {"parameters": )").calls, kLlama);
  EXPECT_EQ(Detect("[TOOL_CALLS]").calls, kMistralArray);
  EXPECT_EQ(Detect("[TOOL_CALLS][ARGS]").calls, kMistralArgs);
  EXPECT_EQ(Detect("").reasoning_close, "");
  EXPECT_EQ(Detect("{{ text.split('</think>') }}").reasoning_close, "</think>");
  EXPECT_EQ(Detect("[THINK]").reasoning_close, "[/THINK]");
}

TEST(ReplySyntax, SeesWhetherToolsArePrinted) {
  EXPECT_TRUE(Detect("{{ bos_token + tools | tojson }}").template_prints_tools);
  EXPECT_FALSE(Detect("{{ messages }}").template_prints_tools);
  EXPECT_FALSE(Detect("{% if tools %}You have no tools{% endif %}").template_prints_tools);
}

TEST(ReplySyntax, TakesParsersByName) {
  EXPECT_EQ(DetectReplySyntax("<tool_call>", "llama3_json", "auto")->calls, kLlama);
  EXPECT_EQ(DetectReplySyntax("", "hermes", "auto")->calls, kHermes);
  EXPECT_EQ(DetectReplySyntax("[ARGS]", "mistral", "auto")->calls, kMistralArgs);
  EXPECT_EQ(DetectReplySyntax("<tool_call>", "none", "auto")->calls, kNone);
  EXPECT_EQ(DetectReplySyntax("", "auto", "qwen3")->reasoning_open, "<think>");
  EXPECT_EQ(DetectReplySyntax("<think>", "auto", "none")->reasoning_open, "");
  EXPECT_THAT(DetectReplySyntax("", "pythonic", "auto"), IsRefused("--tool-call-parser: must be auto, hermes,"));
  EXPECT_THAT(DetectReplySyntax("", "auto", "granite"), IsRefused("--reasoning-parser: must be auto, qwen3,"));
}

TEST(ReplySyntax, SeesWhereThePromptLeavesReasoning) {
  for (const bool special : {false, true}) {
    const auto tokenizer = ByteTokenizer({"<think>", "</think>"}, special);
    const auto after = [&](std::string_view prompt, bool continues = false, std::string_view parser = "qwen3") {
      return ReasoningAfter(tokenizer->Encode(prompt, false).value(), continues,
                            DetectReplySyntax("", "auto", parser).value(), *tokenizer);
    };
    EXPECT_EQ(after("<end>assistant\n"), kMayOpen);
    EXPECT_EQ(after("<end>assistant\n<think>\n"), kOpen);
    EXPECT_EQ(after("<end>assistant\n<think>\n\n</think>\n\n"), kClosed);
    EXPECT_EQ(after("What is <think><end>"), kMayOpen);
    EXPECT_EQ(after("user: What is <think>? assistant:"), kMayOpen);
    EXPECT_EQ(after("<end><think>So", true), kOpen);
    EXPECT_EQ(after("<end><think>So</think>It is", true), kClosed);
    EXPECT_EQ(after("<think><end>It is", true), kClosed);
    EXPECT_EQ(after("<end>", false, "deepseek_r1"), kOpen);
    EXPECT_EQ(after("<end></think>", false, "deepseek_r1"), kClosed);
    EXPECT_EQ(after("<think>", false, "none"), kClosed);
  }
}

TEST(ReplySyntax, ShowsOnlyTheSpecialTokensThatAreParsed) {
  const std::vector<std::string_view> markers = {"</think>", "[TOOL_CALLS]", "[ARGS]", "<|python_tag|>"};
  const auto tokenizer = ByteTokenizer(markers, true);
  EXPECT_THAT(ShownSpecialTokens(RulesFor(kMistralArgs, kOpen), *tokenizer), ElementsAre(257, 258, 259));
  EXPECT_THAT(ShownSpecialTokens(RulesFor(kLlama), *tokenizer), ElementsAre(260));
  EXPECT_THAT(ShownSpecialTokens({.syntax = {.calls = kLlama}}, *tokenizer), IsEmpty());
  EXPECT_THAT(ShownSpecialTokens(RulesFor(kLlama), *ByteTokenizer(markers, false)), IsEmpty());
}

}  // namespace
}  // namespace vlmc
