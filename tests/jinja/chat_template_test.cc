// Errors, limits and cost. tests/e2e/test_chat_template.py compares the language itself with transformers.
#include "runtime/jinja/chat_template.h"

#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "runtime/jinja/limits.h"

namespace vlmc {
namespace {

using ::testing::Each;
using ::testing::HasSubstr;

// The text, or the error's message after the stage that failed.
std::string Outcome(std::string_view source, const Json& variables = Json::object()) {
  const absl::StatusOr<ChatTemplate> parsed = ChatTemplate::Parse(source);
  const absl::StatusOr<std::string> text = parsed.ok() ? parsed->Render(variables, absl::UnixEpoch()) : parsed.status();
  if (text.ok()) return *text;
  EXPECT_EQ(text.status().code(), absl::StatusCode::kInvalidArgument);
  return absl::StrCat(parsed.ok() ? "render: " : "parse: ", text.status().message());
}

std::string Repeated(std::string_view text, int count) {
  std::string result;
  for (int i = 0; i < count; ++i) result += text;
  return result;
}

Json Conversation(int size, const std::string& content) {
  return {{"messages", Json(size, {{"role", "user"}, {"content", content}})}};
}

TEST(ChatTemplateTest, ParseErrorsNameTheLineAndTheCause) {
  const std::pair<std::string_view, std::string_view> cases[] = {
      {"a\n{# \n #}\n{{- x | shout }}", "4: unknown or unsupported filter 'shout'"},
      {"{{ 'a\nb' }}\n{{ x is loud }}", "3: unknown or unsupported test 'loud'"},
      {"\r\n{% include 'a' %}", "2: unknown or unsupported statement 'include'"},
      {"\n{% if x %}\n\n", "2: this 'if' has no 'endif'"},
      {"{% for x in y %}\n{% endif %}", "2: expected 'endfor', found 'endif'"},
      {"{% else %}", "1: 'else' has no statement to belong to"},
      {"{% continue %}", "1: 'continue' is outside a loop"},
      {"{{ f(1,\n 2 }}", "2: expected ')', found '}}'"},
      {"{{ x +\n-}}\n\n", "2: expected an expression, found '}}'"},
      {"{{ x\n\n", "1: this tag has no closing '}}'"},
      {"\n{{ 'x }}\n\n", "2: this string has no closing quote"},
      {"{{ “x” }}", "1: unexpected character '“'"},
      {"{{ '\\ud800' }}", "1: an escape needs 4 digits that name a character"},
      {"{{ 9223372036854775808 }}", "1: the integer 9223372036854775808 does not fit in 64 bits"},
      {"{% for x in y recursive %}", "1: recursive loops are not supported; use a recursive macro"},
      {"\ncaf\xE9 ", "2: the text is not valid UTF-8; save the template as UTF-8"},
  };
  for (const auto& [source, message] : cases) {
    EXPECT_EQ(Outcome(source), absl::StrCat("parse: chat template, line ", message));
  }
}

TEST(ChatTemplateTest, RenderErrorsNameTheLineAndTheCause) {
  const std::pair<std::string_view, std::string_view> cases[] = {
      {"\n{{ user.name }}", "2: 'user' is undefined"},
      {"{{ 'a'\n+ {}.content }}", "2: found a mapping that has no 'content'"},
      {"{{ [][0].role }}", "1: found a list that has no '0'"},
      {"{% macro f() %}\n{{ 1 }}\n{% endmacro %}\n{{ f() + [] }}", "4: cannot add a list to a string"},
      {"{% if true %}\n{{ 1 | shout }}{% endif %}", "2: unknown or unsupported filter 'shout'"},
      {"{% for x in none %}{% endfor %}", "1: expected a list, a mapping or a string, found none"},
      {"{% set a, b = [1] %}", "1: expected 2 values to unpack, found 1"},
      {"{% set a = {} %}{% set a.b = 1 %}", "1: expected a namespace to set an attribute of, found a mapping"},
      {"{% macro f(a) %}{% endmacro %}{{ f(1, 2) }}", "1: 'f' takes at most 1 arguments, found 2"},
      {"{{ 1 | tojson(pretty=true) }}", "1: 'tojson' does not expect the argument 'pretty'"},
      {"{{ 2 ** 63 }}", "1: an integer does not fit in 64 bits"},
      {"{{ '%9999999999d' % 1 }}", "1: unsupported format '9999999999d'"},
  };
  for (const auto& [source, message] : cases) {
    EXPECT_EQ(Outcome(source), absl::StrCat("render: chat template, line ", message));
  }
}

TEST(ChatTemplateTest, RaiseExceptionGivesItsTextAlone) {
  EXPECT_EQ(Outcome("a\n{{ raise_exception('Roles must ' ~ 'alternate') }}"), "render: Roles must alternate");
}

TEST(ChatTemplateTest, VariablesMustBeAnObject) {
  EXPECT_EQ(Outcome("a", Json::array()), "render: chat template: expected an object of variables, found array");
}

TEST(ChatTemplateTest, LineEndsAndByteOrderMarkChangeNothing) {
  EXPECT_EQ(Outcome("  {% if true %}\na\n{{ 'b\nc' }}\n  {% endif %}\nd\n"), "a\nb\nc\nd");
  EXPECT_EQ(Outcome("\xEF\xBB\xBF  {% if true %}\r\na\r\n{{ 'b\r\nc' }}\r\n  {% endif %}\r\nd\r\n"), "a\nb\nc\nd");
}

TEST(ChatTemplateTest, MessageTextIsData) {
  const std::string content = "{{ 1 + 1 }}{% if %}\r\n\xFF\x80 caf\xC3";
  EXPECT_EQ(Outcome("{{ messages[0].content | trim | list | join }}", Conversation(1, content)), content);
}

TEST(ChatTemplateTest, ALoopOrMacroThatOutlivesItsBlockIsAnError) {
  const auto keeping = [](std::string_view name, std::string_view use) {
    return Outcome(absl::StrCat("{% set ns = namespace() %}{% for x in [1] %}{% macro f() %}{% endmacro %}",
                                "{% set ns.kept = ", name, " %}{% endfor %}{{ ns.kept", use, " }}"));
  };
  EXPECT_THAT(keeping("loop", ".index"), HasSubstr("'loop' is used after its loop has ended"));
  EXPECT_THAT(keeping("f", "()"), HasSubstr("'f' is called after the block that defines it has ended"));
}

TEST(ChatTemplateTest, EveryPrefixOfATemplateParsesOrIsRefused) {
  const std::string_view source =
      R"({#- a -#}{% raw %}b{% endraw %}{%- for k, v in {'é\u00e9\n': [1.5e1]}.items() if k[::-1] is not none -%})"
      R"({{- v.0 | round(precision=1) -}}{% endfor %})";
  for (size_t size = 0; size < source.size(); ++size) {
    EXPECT_THAT(Outcome(source.substr(0, size)), testing::MatchesRegex("b?\\{?|parse: chat template, line 1: .*"));
  }
  EXPECT_EQ(Outcome(source), "b15.0");
}

TEST(ChatTemplateTest, RendersFromSeveralThreads) {
  const auto parsed = ChatTemplate::Parse("{% for m in messages %}{{ '<' + m.content + '>' }}{% endfor %}");
  ASSERT_TRUE(parsed.ok());
  const Json variables = Conversation(2000, "a");
  std::vector<std::string> texts(4);
  {
    std::vector<std::jthread> threads;
    threads.reserve(texts.size());
    for (std::string& text : texts) {
      threads.emplace_back([&] { text = parsed->Render(variables, absl::UnixEpoch()).value_or(""); });
    }
  }
  EXPECT_THAT(texts, Each(Repeated("<a>", 2000)));
}

TEST(ChatTemplateLimitsTest, SourceSize) {
  EXPECT_EQ(Outcome(std::string(jinja::kMaxSourceBytes, 'a')).size(), jinja::kMaxSourceBytes);
  EXPECT_THAT(Outcome(std::string(jinja::kMaxSourceBytes + 1, 'a')), HasSubstr("the limit is 1048576"));
}

TEST(ChatTemplateLimitsTest, Nesting) {
  EXPECT_EQ(Outcome("{{ " + Repeated("(", 200) + "0" + Repeated(" + 1)", 200) + " }}"), "200");
  for (const std::string& source :
       {"{{ " + Repeated("(", 10000), "{{ " + Repeated("not ", 10000), "{{ " + Repeated("- ", 10000),
        "{{ 1" + Repeated(" + 1", 10000), "{{ a" + Repeated(".b", 10000), "{{ a" + Repeated(" is b [c", 10000),
        "{% set " + Repeated("(", 10000), Repeated("{% if 1 %}", 10000) + "{% endif"}) {
    const std::string closed = source + (source.starts_with("{{") ? " }}" : " %}");
    EXPECT_EQ(Outcome(closed), "parse: chat template, line 1: nesting is deeper than the limit of 256 levels");
  }
}

TEST(ChatTemplateLimitsTest, Recursion) {
  const std::string deep =
      "{% set ns = namespace(l=[]) %}{% for i in range(9999) %}{% set ns.l = [ns.l] %}{% endfor %}";
  for (const std::string& source : {std::string("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"), deep + "{{ ns.l }}",
                                    deep + "{{ ns.l | tojson }}", deep + "{{ ns.l == ns.l }}"}) {
    EXPECT_EQ(Outcome(source), "render: chat template, line 1: recursion is deeper than the limit of 2000 levels");
  }
}

TEST(ChatTemplateLimitsTest, Steps) {
  EXPECT_THAT(Outcome("{% set s = 'a' * 1000000 %}{% for i in range(100000) %}{{ 'b' in s }}{% endfor %}"),
              HasSubstr("more than the limit of 100000000 steps"));
}

TEST(ChatTemplateLimitsTest, TextSize) {
  const std::string megabyte = "{% set ns = namespace(s='a' * 1000000) %}";
  for (const std::string& source :
       {std::string("{{ 'abcd' * 2 ** 62 }}"), megabyte + "{% for i in range(99) %}{{ ns.s }}{% endfor %}",
        megabyte + "{% for i in range(99) %}{% set ns.s = ns.s + ns.s %}{% endfor %}"}) {
    EXPECT_THAT(Outcome(source), HasSubstr("longer than the limit of 64 MiB"));
  }
}

TEST(ChatTemplateLimitsTest, Memory) {
  EXPECT_THAT(Outcome("{% set s = 'a' * 9000000 %}{% for i in range(999) %}{% set t = s + 'b' %}{% endfor %}"),
              HasSubstr("more than the limit of 1024 MiB"));
}

// Were any of these to copy what came before, 50,000 messages would pass the limit of steps or of memory.
TEST(ChatTemplateLimitsTest, CostIsLinearInTheConversation) {
  constexpr std::string_view kSource = R"(
    {%- set ns = namespace(text='', seen=[], total=0) %}
    {%- for message in messages %}
      {%- set ns.text = ns.text + message.content ~ '.' %}
      {%- set ns.seen = ns.seen + [message] %}
      {%- set ns.total = ns.total + messages[loop.index0:][::-1] | length + range(loop.index)[-1] %}
    {%- endfor %}
    {{- ns.text | length }} {{ ns.seen | length }} {{ ns.total }})";
  EXPECT_EQ(Outcome(kSource, Conversation(50'000, "123456789")), "500000 50000 2500000000");
}

}  // namespace
}  // namespace vlmc
