#pragma once

#include <algorithm>
#include <optional>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "gmock/gmock.h"
#include "runtime/grammar/grammar_compiler.h"
#include "tests/tool_calls/fixtures.h"

namespace vlmc {

using enum GrammarSpec::Kind;
using testing::HasSubstr;
using Tokens = std::vector<int32_t>;

// A model whose tokens are the bytes, a stop token, `extra` ones and some ids that have no text.
class TestModel {
 public:
  static constexpr int kVocabSize = 300;

  // By default, the extra tokens cross the boundaries between the parts of JSON and of the tests' regexes.
  explicit TestModel(std::vector<std::string_view> extra = {"ab", "abc", "bb", "ca", "12", "true", "é€", "[]", "}}",
                                                            "  ", R"({\")", R"(\":)", R"(\", \")", R"(a\"})", R"(\\n)"},
                     bool special = false, double max_seconds = 10)
      : tokenizer_(ByteTokenizer(std::move(extra), special)),
        compiler_(*tokenizer_, kVocabSize, {kEndToken}, max_seconds) {}

  const Tokenizer& tokenizer() const { return *tokenizer_; }
  const GrammarCompiler& compiler() const { return compiler_; }

  std::string Refusal(const GrammarSpec& spec) const { return std::string(compiler_.Compile(spec).status().message()); }

  static Tokens Allowed(Constraint& constraint) {
    std::vector<uint32_t> mask((kVocabSize + 31) / 32, ~0U);
    constraint.FillMask(mask);
    Tokens allowed;
    for (int32_t token = 0; token < 32 * std::ssize(mask); ++token) {
      if ((mask[token / 32] >> (token % 32)) & 1) allowed.push_back(token);
    }
    return allowed;
  }

  // Whether the masks let these tokens be a whole reply.
  bool Allows(const GrammarSpec& spec, Tokens tokens) const {
    const std::unique_ptr<Constraint> constraint = Start(spec);
    if (constraint == nullptr) return false;
    tokens.push_back(kEndToken);
    for (const int32_t token : tokens) {
      const bool is_allowed = std::ranges::contains(Allowed(*constraint), token);
      EXPECT_EQ(constraint->Accept(token), is_allowed) << "token " << token << " of " << spec.text;
      if (!is_allowed) return false;
    }
    return constraint->finished();
  }

  // Spells the reply in bytes.
  bool Allows(const GrammarSpec& spec, std::string_view reply) const {
    Tokens tokens;
    for (const unsigned char byte : reply) tokens.push_back(byte);
    return Allows(spec, tokens);
  }

  void Expect(const GrammarSpec& spec, const std::vector<std::string_view>& good,
              const std::vector<std::string_view>& bad) const {
    for (const std::string_view reply : good) EXPECT_TRUE(Allows(spec, reply)) << spec.text << " refuses " << reply;
    for (const std::string_view reply : bad) EXPECT_FALSE(Allows(spec, reply)) << spec.text << " allows " << reply;
  }

  // A reply of random tokens under the masks, which leans towards those that close something. Nothing if it runs on.
  std::optional<std::string> Walk(const GrammarSpec& spec, std::mt19937& random) const {
    const std::unique_ptr<Constraint> constraint = Start(spec);
    std::string reply;
    for (int step = 0; constraint != nullptr && step < 400; ++step) {
      Tokens allowed = Allowed(*constraint);
      Tokens closers;
      std::ranges::set_intersection(allowed, Tokens{'"', ',', ':', ']', '}', kEndToken}, std::back_inserter(closers));
      if (!closers.empty() && random() % 4 == 0) allowed = closers;
      const int32_t token = allowed.empty() ? -1 : allowed[random() % allowed.size()];
      if (!constraint->Accept(token)) {
        ADD_FAILURE() << spec.text << " is stuck after " << reply;
        break;
      }
      if (constraint->finished()) return reply;
      reply += tokenizer_->TokenBytes(token);
    }
    return std::nullopt;
  }

  // Those of `count` walks that end, which most must.
  std::vector<std::string> Walks(const GrammarSpec& spec, int count) const {
    std::mt19937 random(count);
    std::vector<std::string> replies;
    for (int walk = 0; walk < count; ++walk) {
      if (std::optional<std::string> reply = Walk(spec, random)) replies.push_back(*std::move(reply));
    }
    EXPECT_GT(std::ssize(replies), count / 2) << spec.text;
    return replies;
  }

  std::unique_ptr<Constraint> Start(const GrammarSpec& spec) const {
    const absl::StatusOr<std::shared_ptr<const Grammar>> grammar = compiler_.Compile(spec);
    EXPECT_TRUE(grammar.ok()) << spec.text << ": " << grammar.status();
    return grammar.ok() ? (*grammar)->Start() : nullptr;
  }

 private:
  std::unique_ptr<Tokenizer> tokenizer_;
  GrammarCompiler compiler_;
};

inline std::string Repeated(std::string_view text, int count) {
  std::string result;
  while (count-- > 0) result += text;
  return result;
}

}  // namespace vlmc
