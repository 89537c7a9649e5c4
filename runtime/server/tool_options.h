#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/grammar/grammar_spec.h"
#include "runtime/server/json_body.h"
#include "runtime/tool_calls/call_grammar.h"
#include "runtime/tool_calls/reply_parser.h"

namespace vlmc {

inline constexpr size_t kMaxTools = 1024;

enum class ToolChoice : uint8_t { kNone, kAuto, kRequired, kNamed };

struct ToolOptions {
  Json tools;                             // The template's variable of that name. Null if there are none.
  ToolChoice choice = ToolChoice::kNone;  // Always kNone without tools.
  bool parallel = true;
  bool strict = false;                 // Whether any function is.
  std::vector<ToolFunction> callable;  // Those that `choice` allows.
};

// Takes `tools`, `tool_choice` and `parallel_tool_calls` from a chat's body.
absl::StatusOr<ToolOptions> ReadToolOptions(FieldReader& body, const ReplySyntax& syntax);

// How to generate and read the replies to one chat.
struct ReplySetup {
  std::shared_ptr<const ReplyRules> rules;  // For each choice's ReplyParser.
  std::vector<int32_t> shown_special_tokens;
  std::optional<GrammarSpec> grammar;
  bool calls_are_finish_reason = true;  // If not, a reply that ends with a call finishes with "stop", as at OpenAI.
};

// For every chat, with tools or without. `reasoning` is from ReasoningAfter. `answer` is from ReadStructuredOptions,
// and the result's grammar takes its place: that also allows for the calls and the reasoning.
absl::StatusOr<ReplySetup> SetUpReply(const ToolOptions& options, std::optional<GrammarSpec> answer,
                                      const ReplySyntax& syntax, Reasoning reasoning, const Tokenizer& tokenizer);

}  // namespace vlmc
