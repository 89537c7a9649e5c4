#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "absl/status/statusor.h"
#include "runtime/tokenizer/tokenizer.h"

namespace vlmc {

enum class CallFormat : uint8_t {
  kNone,
  kHermes,        // <tool_call>{"name": ..., "arguments": ...}</tool_call>
  kLlama,         // {"name": ..., "parameters": ...}, perhaps after <|python_tag|>
  kMistralArray,  // [TOOL_CALLS][{"name": ..., "arguments": ...}]
  kMistralArgs,   // [TOOL_CALLS]name[ARGS]{...}
};

inline constexpr std::string_view kHermesOpen = "<tool_call>";
inline constexpr std::string_view kHermesClose = "</tool_call>";
inline constexpr std::string_view kLlamaOpen = "<|python_tag|>";
inline constexpr std::string_view kMistralOpen = "[TOOL_CALLS]";
inline constexpr std::string_view kMistralId = "[CALL_ID]";
inline constexpr std::string_view kMistralArguments = "[ARGS]";

inline bool IsMistral(CallFormat format) {
  return format == CallFormat::kMistralArray || format == CallFormat::kMistralArgs;
}

inline std::string_view CallOpener(CallFormat format) {
  if (IsMistral(format)) return kMistralOpen;
  return format == CallFormat::kLlama ? kLlamaOpen : kHermesOpen;
}

// Nothing if the tokenizer spells the marker as ordinary text.
std::optional<int32_t> SpecialToken(std::string_view marker, const Tokenizer& tokenizer);

// How a model marks tool calls and reasoning in its replies. The default marks neither.
struct ReplySyntax {
  CallFormat calls = CallFormat::kNone;
  bool template_prints_tools = false;
  std::string_view reasoning_open;  // Both are empty if it does not reason.
  std::string_view reasoning_close;
  bool reasons_unmarked = false;  // A reply starts as reasoning even if nothing opens it.
};

// Reads the source of a chat template, which may be empty. The others are the values of --tool-call-parser and
// --reasoning-parser, of which "auto" goes by the template. Errors name the flag.
absl::StatusOr<ReplySyntax> DetectReplySyntax(std::string_view chat_template, std::string_view tool_call_parser,
                                              std::string_view reasoning_parser);

// Where a prompt leaves the model's reasoning.
enum class Reasoning : uint8_t { kClosed, kMayOpen, kOpen };

// `continues_reply` says that the prompt ends inside the assistant's message, as with `continue_final_message`.
Reasoning ReasoningAfter(std::span<const int32_t> prompt, bool continues_reply, const ReplySyntax& syntax,
                         const Tokenizer& tokenizer);

}  // namespace vlmc
