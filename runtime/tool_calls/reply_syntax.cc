#include "runtime/tool_calls/reply_syntax.h"

#include <algorithm>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/time/time.h"
#include "runtime/jinja/chat_template.h"
#include "support/status.h"

namespace vlmc {
namespace {

using absl::StrContains;

CallFormat MistralFormat(std::string_view chat_template) {
  return StrContains(chat_template, kMistralArguments) ? CallFormat::kMistralArgs : CallFormat::kMistralArray;
}

CallFormat DetectCalls(std::string_view chat_template) {
  if (StrContains(chat_template, kMistralOpen)) return MistralFormat(chat_template);
  if (StrContains(chat_template, kHermesOpen)) {
    // Qwen3-Coder and GLM put XML between the same tags.
    const bool xml = StrContains(chat_template, "<function=") || StrContains(chat_template, "<arg_key>");
    return xml ? CallFormat::kNone : CallFormat::kHermes;
  }
  const bool llama = StrContains(chat_template, "ipython") && StrContains(chat_template, "\"parameters");
  return llama ? CallFormat::kLlama : CallFormat::kNone;
}

absl::StatusOr<CallFormat> ChooseCalls(std::string_view chat_template, std::string_view parser) {
  if (parser == "auto") return DetectCalls(chat_template);
  if (parser == "hermes") return CallFormat::kHermes;
  if (parser == "llama3_json") return CallFormat::kLlama;
  if (parser == "mistral") return MistralFormat(chat_template);
  if (parser == "none") return CallFormat::kNone;
  return Invalid("--tool-call-parser: must be auto, hermes, llama3_json, mistral or none, not ", Excerpt(parser));
}

std::string_view DetectReasoningParser(std::string_view chat_template) {
  if (StrContains(chat_template, "<think>") || StrContains(chat_template, "</think>")) return "qwen3";
  return StrContains(chat_template, "[THINK]") ? "mistral" : "none";
}

absl::StatusOr<ReplySyntax> ChooseReasoning(std::string_view parser) {
  if (parser == "qwen3" || parser == "deepseek_r1") {
    return ReplySyntax{
        .reasoning_open = "<think>", .reasoning_close = "</think>", .reasons_unmarked = parser == "deepseek_r1"};
  }
  if (parser == "mistral") return ReplySyntax{.reasoning_open = "[THINK]", .reasoning_close = "[/THINK]"};
  if (parser == "none") return ReplySyntax{};
  return Invalid("--reasoning-parser: must be auto, qwen3, deepseek_r1, mistral or none, not ", Excerpt(parser));
}

bool PrintsTools(std::string_view source) {
  constexpr std::string_view kProbe = R"({
    "messages": [{"role": "user", "content": "Hello"}], "add_generation_prompt": true, "bos_token": "", "eos_token": "",
    "tools": [{"type": "function", "function": {"name": "is_this_printed", "description": "A probe",
                                                "parameters": {"type": "object", "properties": {}}}}]})";
  if (!StrContains(source, "tools")) return false;
  const absl::StatusOr<ChatTemplate> parsed = ChatTemplate::Parse(source);
  if (!parsed.ok()) return true;  // Chats then fail with the better reason.
  const absl::StatusOr<std::string> text = parsed->Render(Json::parse(kProbe), absl::UnixEpoch());
  // A template may refuse the probe for reasons of its own.
  return !text.ok() || StrContains(*text, "is_this_printed");
}

// The text after the prompt's last special token, other than a mark of reasoning. Roles are marked by special tokens.
std::string LastTurn(std::span<const int32_t> prompt, const ReplySyntax& syntax, const Tokenizer& tokenizer) {
  const auto boundary = std::find_if(prompt.rbegin(), prompt.rend(), [&](int32_t token) {
    const std::string_view text = tokenizer.TokenBytes(token);
    return tokenizer.IsSpecial(token) && text != syntax.reasoning_open && text != syntax.reasoning_close;
  });
  std::string text;
  for (const int32_t token : prompt.last(boundary - prompt.rbegin())) text += tokenizer.TokenBytes(token);
  return text;
}

}  // namespace

std::optional<int32_t> SpecialToken(std::string_view marker, const Tokenizer& tokenizer) {
  const std::optional<int32_t> token = tokenizer.TokenId(marker);
  return token && tokenizer.IsSpecial(*token) ? token : std::nullopt;
}

absl::StatusOr<ReplySyntax> DetectReplySyntax(std::string_view chat_template, std::string_view tool_call_parser,
                                              std::string_view reasoning_parser) {
  if (reasoning_parser == "auto") reasoning_parser = DetectReasoningParser(chat_template);
  ASSIGN_OR_RETURN(ReplySyntax syntax, ChooseReasoning(reasoning_parser));
  ASSIGN_OR_RETURN(syntax.calls, ChooseCalls(chat_template, tool_call_parser));
  syntax.template_prints_tools = PrintsTools(chat_template);
  return syntax;
}

Reasoning ReasoningAfter(std::span<const int32_t> prompt, bool continues_reply, const ReplySyntax& syntax,
                         const Tokenizer& tokenizer) {
  if (syntax.reasoning_open.empty()) return Reasoning::kClosed;
  const std::string turn = LastTurn(prompt, syntax, tokenizer);
  if (continues_reply) {
    const size_t open = turn.rfind(syntax.reasoning_open);
    const bool inside = open != std::string::npos && turn.find(syntax.reasoning_close, open) == std::string::npos;
    return inside ? Reasoning::kOpen : Reasoning::kClosed;
  }
  // Only the very end is sure to be the template's own text.
  const std::string_view end = absl::StripTrailingAsciiWhitespace(turn);
  if (end.ends_with(syntax.reasoning_close)) return Reasoning::kClosed;
  return syntax.reasons_unmarked || end.ends_with(syntax.reasoning_open) ? Reasoning::kOpen : Reasoning::kMayOpen;
}

}  // namespace vlmc
