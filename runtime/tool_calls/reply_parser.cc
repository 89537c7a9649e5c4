#include "runtime/tool_calls/reply_parser.h"

#include <optional>
#include <utility>

#include "runtime/tool_calls/call_splitter.h"
#include "runtime/tool_calls/reasoning_splitter.h"

namespace vlmc {

std::vector<int32_t> ShownSpecialTokens(const ReplyRules& rules, const Tokenizer& tokenizer) {
  const ReplySyntax& syntax = rules.syntax;
  std::vector<int32_t> tokens;
  const auto show = [&](std::initializer_list<std::string_view> markers) {
    for (const std::string_view marker : markers) {
      if (const std::optional<int32_t> token = SpecialToken(marker, tokenizer)) tokens.push_back(*token);
    }
  };
  if (rules.reasoning != Reasoning::kClosed) show({syntax.reasoning_open, syntax.reasoning_close});
  if (rules.functions.empty()) return tokens;
  show({CallOpener(syntax.calls)});
  if (syntax.calls == CallFormat::kHermes) show({kHermesClose});
  if (IsMistral(syntax.calls)) show({kMistralId, kMistralArguments});
  return tokens;
}

struct ReplyParser::Stages {
  std::shared_ptr<const ReplyRules> rules;
  ReasoningSplitter reasoning{rules->syntax, rules->reasoning};
  CallSplitter calls{*rules};
};

ReplyParser::ReplyParser(std::shared_ptr<const ReplyRules> rules) : stages_(new Stages{.rules = std::move(rules)}) {}
ReplyParser::ReplyParser(ReplyParser&&) noexcept = default;
ReplyParser& ReplyParser::operator=(ReplyParser&&) noexcept = default;
ReplyParser::~ReplyParser() = default;

void ReplyParser::Push(std::string_view text, ReplyDelta& delta) {
  std::string answer;
  stages_->reasoning.Push(text, delta.reasoning, answer);
  stages_->calls.Push(answer, delta);
}

void ReplyParser::Finish(ReplyDelta& delta) {
  std::string answer;
  stages_->reasoning.Finish(delta.reasoning, answer);
  stages_->calls.Push(answer, delta);
  stages_->calls.Finish(delta);
}

bool ReplyParser::called() const { return stages_->calls.called(); }

}  // namespace vlmc
