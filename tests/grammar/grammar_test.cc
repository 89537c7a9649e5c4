#include <thread>

#include "runtime/engine/request.h"
#include "runtime/tool_calls/call_grammar.h"
#include "tests/grammar/fixtures.h"

namespace vlmc {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

constexpr int32_t kFirstExtra = kEndToken + 1;

const TestModel kModel;

TEST(Mask, HasTheTokensThatFitAndStopsOnlyAtTheEnd) {
  const std::unique_ptr<Constraint> constraint = kModel.Start({kChoice, R"(["ab", "abc"])"});
  EXPECT_THAT(TestModel::Allowed(*constraint), ElementsAre('a', kFirstExtra, kFirstExtra + 1));
  for (const int32_t token : Tokens{'b', kEndToken, TestModel::kVocabSize - 1, TestModel::kVocabSize, -1}) {
    EXPECT_FALSE(constraint->Accept(token));
  }
  EXPECT_TRUE(constraint->Accept(kFirstExtra));
  EXPECT_THAT(TestModel::Allowed(*constraint), ElementsAre('c', kEndToken));
  EXPECT_FALSE(constraint->finished());
  EXPECT_TRUE(constraint->Accept(kEndToken));
  EXPECT_TRUE(constraint->finished());
  EXPECT_THAT(TestModel::Allowed(*constraint), IsEmpty());
}

TEST(Mask, HasNoSpecialTokenThatTheGrammarDoesNotName) {
  const TestModel marked({"<a>", "<b>"}, /*special=*/true);
  const GrammarSpec any_text = {kStructuralTag, R"({"format": {"type": "any_text"}})"};
  for (const GrammarSpec& spec : {GrammarSpec{kRegex, ".*"}, GrammarSpec{kChoice, R"(["<a>"])"}, any_text}) {
    EXPECT_TRUE(marked.Allows(spec, "<a>"));
    EXPECT_FALSE(marked.Allows(spec, Tokens{kFirstExtra}));
  }
  const GrammarSpec named = {kStructuralTag, R"({"format": {"type": "token", "token": "<b>"}})"};
  EXPECT_THAT(TestModel::Allowed(*marked.Start(named)), ElementsAre(kFirstExtra + 1));
}

TEST(Choice, IsLiteralText) {
  const std::vector<std::string_view> choices = {"", "a|b", "\"\\\n\t\b\x01", "é€😀", "# x", std::string_view("\0", 1)};
  kModel.Expect({kChoice, WriteJson(choices)}, choices, {"a", "é"});
}

TEST(Ebnf, MayRecurse) {
  const GrammarSpec spec = {kEbnf, "root ::= \"(\" root* \")\" | digit\ndigit ::= [0-9]"};
  kModel.Expect(spec, {"1", "(()2)"}, {"(()", "12"});
  for (const std::string& reply : kModel.Walks(spec, 50)) {
    EXPECT_EQ(std::ranges::count(reply, '('), std::ranges::count(reply, ')')) << reply;
  }
  EXPECT_THAT(kModel.Refusal({kEbnf, "root ::= missing"}), HasSubstr("missing"));
  EXPECT_THAT(kModel.Refusal({kEbnf, "start: \"a\""}), HasSubstr("must be GBNF"));
}

TEST(Reasoning, IsFreeUpToItsEnd) {
  GrammarSpec spec = {.kind = kRegex, .text = "\\d", .reasoning_end = "</think>"};
  kModel.Expect(spec, {"hm</think>1", "</think>\n\n1"}, {"1", "hm</think>a"});
  spec.reasoning_start = "<think>";
  kModel.Expect(spec, {"1", "<think>hm</think>1"}, {"hm</think>1", "<think>1"});

  const TestModel marked({"<think>", "</think>"}, /*special=*/true);
  EXPECT_TRUE(marked.Allows(spec, Tokens{kFirstExtra, 'h', kFirstExtra + 1, '1'}));
  EXPECT_FALSE(marked.Allows(spec, Tokens{kFirstExtra, 'h', kFirstExtra + 1, 'h'}));
  EXPECT_FALSE(marked.Allows(spec, Tokens{kFirstExtra, 'h', kFirstExtra + 1, 'h', kFirstExtra + 1, '1'}));
}

class Calls : public testing::TestWithParam<std::tuple<CallFormat, bool>> {
 protected:
  const CallFormat format_ = std::get<0>(GetParam());
  const TestModel model_{{kHermesOpen, kHermesClose, kLlamaOpen, kMistralOpen, kMistralId, kMistralArguments},
                         /*special=*/std::get<1>(GetParam())};
  const std::vector<ToolFunction> functions_ = {
      {"f", *ParseJson(R"({"properties": {"n": {"enum": [1, 2]}}, "required": ["n"]})")},
      {"go", *ParseJson(R"({"properties": {"to": {"type": "string"}}, "required": ["to"]})")}};
  const CallGrammar grammar_{format_, functions_, /*parallel=*/true, model_.tokenizer()};

  // Returns how many calls the reply has.
  size_t CheckCalls(const std::string& reply) const {
    const ReplyDelta parsed = ParseWhole(RulesFor(format_), reply);
    for (const CallDelta& call : parsed.calls) {
      EXPECT_TRUE(ParseJson(call.arguments).value_or(Json()).contains(call.name == "f" ? "n" : "to")) << reply;
    }
    return parsed.calls.size();
  }
};

TEST_P(Calls, RandomOnesParse) {
  for (const std::string& reply : model_.Walks(grammar_.Calls(), 30)) EXPECT_GT(CheckCalls(reply), 0) << reply;
  for (const std::string& reply : model_.Walks(*grammar_.CallsOr({kChoice, R"(["no"])"}), 30)) {
    EXPECT_EQ(CheckCalls(reply) == 0, reply == "no") << reply;
  }
  for (const std::string& reply : model_.Walks(grammar_.TextAndCalls(), 100)) CheckCalls(reply);
}

TEST_P(Calls, FreeTextCannotHoldTheirMarker) {
  const int32_t opener = *model_.tokenizer().TokenId(CallOpener(format_));
  EXPECT_TRUE(model_.Allows(grammar_.TextAndCalls(), "ab"));
  EXPECT_FALSE(model_.Allows(grammar_.TextAndCalls(), Tokens{'a', opener, 'b'}));
}

INSTANTIATE_TEST_SUITE_P(, Calls,
                         testing::Combine(testing::Values(CallFormat::kHermes, CallFormat::kLlama,
                                                          CallFormat::kMistralArray, CallFormat::kMistralArgs),
                                          testing::Bool()));

TEST(Compiler, SharesAGrammarAmongThreadsAndNamesEachOnesField) {
  std::vector<std::shared_ptr<const Grammar>> grammars(4);
  std::vector<std::jthread> threads;
  threads.reserve(grammars.size());
  for (auto& grammar : grammars) threads.emplace_back([&] { grammar = *kModel.compiler().Compile({kRegex, "x{99}"}); });
  threads.clear();
  EXPECT_THAT(grammars, testing::Each(grammars[0]));
  EXPECT_NE(*kModel.compiler().Compile({kChoice, R"(["x"])"}), *kModel.compiler().Compile({kRegex, R"(["x"])"}));
  for (const char* field : {"one", "two"}) {
    EXPECT_EQ(FieldOf(kModel.compiler().Compile({kRegex, "(", field}).status()), field);
  }
}

TEST(Limits, LargeGrammarsAreRefused) {
  const TestModel hasty({}, /*special=*/false, /*max_seconds=*/0);
  EXPECT_THAT(hasty.Refusal({kRegex, Repeated("a", kMaxGrammarBytes + 1)}), HasSubstr("is over 1048576 bytes"));
  EXPECT_THAT(hasty.Refusal({kRegex, Repeated(".{99}", 9999)}), HasSubstr("takes too much work"));
  EXPECT_THAT(hasty.Refusal({kEbnf, "root ::= " + Repeated("[^a]{1,99} ", 9999)}), HasSubstr("takes too much work"));
  EXPECT_THAT(kModel.Refusal({kEbnf, R"(root ::= Regex("a"))"}), HasSubstr("Regex"));
  EXPECT_TRUE(hasty.Allows({kRegex, "a"}, "a"));
}

TEST(Limits, ALongChainOfReferencesIsRefused) {
  Json definitions = Json::array();
  for (int next = 1; next <= 20'000; ++next) {
    definitions.push_back({{"items", {{"$ref", absl::StrCat("#/$defs/", next)}}}});
  }
  definitions.push_back(true);
  const Json schema = {{"$ref", "#/$defs/0"}, {"$defs", definitions}};
  EXPECT_THAT(kModel.Refusal({kJsonSchema, WriteJson(schema)}), HasSubstr("nested too deeply"));
}

TEST(Limits, AReplyThatGetsEverSlowerIsCutOff) {
  const std::unique_ptr<Constraint> ambiguous = kModel.Start({kEbnf, R"(root ::= root root | "a")"});
  const std::unique_ptr<Constraint> regex = kModel.Start({kRegex, "(a*a*)*"});
  int length = 0;
  while (length < 20'000 && !TestModel::Allowed(*ambiguous).empty() && ambiguous->Accept('a')) ++length;
  EXPECT_GT(length, 20);
  EXPECT_LT(length, 20'000);
  for (int step = 0; step < 20'000; ++step) ASSERT_TRUE(!TestModel::Allowed(*regex).empty() && regex->Accept('a'));
}

}  // namespace
}  // namespace vlmc
