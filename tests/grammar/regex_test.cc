#include <regex.h>

#include "support/json.h"
#include "tests/grammar/fixtures.h"

namespace vlmc {
namespace {

const TestModel kModel;

// Of a, b and c, in the syntax that POSIX shares with JavaScript.
std::string RandomRegex(std::mt19937& random, int depth) {
  constexpr std::array kAtoms = {"a", "b", "c", "[ab]", "[^a]", "."};
  constexpr std::array kCounts = {"", "", "", "", "?", "?", "*", "+", "+", "{2}", "{0,2}", "{1,3}", "{1,}", "{2,}"};
  std::string regex;
  for (int left = 1 + random() % 3; left > 0; --left) {
    regex += depth > 0 && random() % 2 == 0 ? "(" + RandomRegex(random, depth - 1) + ")" : kAtoms[random() % 6];
    regex += kCounts[random() % kCounts.size()];
    if (left > 1 && random() % 4 == 0) regex += '|';
  }
  return regex;
}

TEST(Regex, RandomOnesMatchWhatTheCLibrarySays) {
  std::vector<std::string> texts = {""};
  for (size_t index = 0; texts[index].size() < 4; ++index) {
    for (const char letter : {'a', 'b', 'c'}) texts.push_back(texts[index] + letter);
  }
  std::mt19937 random(1);
  for (int round = 0; round < 100; ++round) {
    const std::string regex = RandomRegex(random, 2);
    regex_t judge;
    ASSERT_EQ(regcomp(&judge, ("^(" + regex + ")$").c_str(), REG_EXTENDED | REG_NOSUB), 0) << regex;
    const GrammarSpec plain = {kRegex, regex};
    const GrammarSpec quoted = {kJsonSchema, WriteJson({{"pattern", regex}})};
    for (const std::string& text : texts) {
      const bool matches = regexec(&judge, text.c_str(), 0, nullptr, 0) == 0;
      EXPECT_EQ(kModel.Allows(plain, text), matches) << regex << " on " << text;
      EXPECT_EQ(kModel.Allows(quoted, '"' + text + '"'), matches) << regex << " on " << text;
    }
    regfree(&judge);
    if (HasFailure()) break;
  }
}

TEST(Regex, SkippedAndRepeatedGroupsLeaveNoLoopOpen) {
  kModel.Expect({kRegex, "(ab+)?"}, {"", "abb"}, {"b"});
  kModel.Expect({kRegex, "(ab+|c){2,}"}, {"cc", "cabbc"}, {"c", "ccb"});
  kModel.Expect({kRegex, "(ab){200,}"}, {Repeated("ab", 200), Repeated("ab", 203)}, {Repeated("ab", 199)});
}

TEST(Regex, ReadsTheSyntaxOfJavaScriptAndPython) {
  kModel.Expect({kRegex, R"(^(?:a$|\Ab\Z)|(?P<name>c+?))"}, {"a", "b", "cc"}, {"", "ab"});
  kModel.Expect({kRegex, "a.b"}, {"a-b", "a€b"}, {"a\nb"});
  kModel.Expect({kRegex, R"([\^a][\w-.]\-\x41b\u00e9\ )"}, {"^--Abé ", "a.-Abé "}, {"b--Abé "});
  kModel.Expect({kRegex, R"({"a{,2}": {1,x}]})"}, {R"({"": {1,x}]})", R"({"aa": {1,x}]})"}, {R"({"aaa": {1,x}]})"});
  kModel.Expect({kRegex, ""}, {""}, {"a"});
}

TEST(Regex, ACharacterIsValidUtf8) {
  for (const GrammarSpec& spec : {GrammarSpec{kRegex, "[^a]"}, GrammarSpec{kEbnf, "root ::= [^a]"}}) {
    kModel.Expect(spec,
                  {"\x7F", "\u0080", "\u07FF", "\u0800", "\uD7FF", "\uE000", "\uFFFF", "\U00010000", "\U0010FFFF"},
                  {"\xC1\xA1", "\xE0\x81\xA1", "\xED\xA0\x80", "\xF0\x80\x81\xA1", "\xF4\x90\x80\x80", "\xC3"});
  }
}

TEST(Regex, RefusesWhatItCannotEnforce) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"a(?=b)", "lookaround and flags are not supported, at `(?=b)`"},
      {"(?i)a", "flags"},
      {"a^b", "text before ^"},
      {"(a$|b)c", "text after $"},
      {"(^a)+", "an anchor cannot be repeated"},
      {R"((a)\1)", "this escape is not supported"},
      {R"(\bword)", "this escape is not supported"},
      {"a++", "nothing to repeat"},
      {"(a", "not closed"},
      {"a)", "not opened"},
      {"[a", "not closed"},
      {"a\\", "ends in a backslash"},
      {"[z-a]", "Invalid character range"},
      {"a{3,2}", "Invalid repetition count"},
      {R"([^\s\S])", "no reply matches"},
      {Repeated("(", 100'000) + Repeated(")", 100'000), "nested more than 100 deep"}};
  for (const auto& [regex, message] : cases) EXPECT_THAT(kModel.Refusal({kRegex, regex}), HasSubstr(message));
}

}  // namespace
}  // namespace vlmc
