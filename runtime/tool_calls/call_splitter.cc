#include "runtime/tool_calls/call_splitter.h"

#include <utility>

#include "absl/strings/ascii.h"
#include "runtime/tool_calls/call_ids.h"
#include "support/json.h"

namespace vlmc {
namespace {

using absl::ascii_isspace;

constexpr std::string_view kNoArguments = "{}";

// Nothing if `text` is not a JSON string.
std::optional<std::string> Unquote(std::string_view text) {
  if (!text.starts_with('"')) return std::nullopt;
  const absl::StatusOr<Json> value = ParseJson(text);
  return value.ok() ? std::optional(value->get<std::string>()) : std::nullopt;
}

// Models also write null, or the API's own form: an object inside a string.
std::optional<std::string> ArgumentsOf(std::string_view value) {
  if (value.starts_with('{')) return std::string(value);
  if (value == "null" || value == "\"\"") return std::string(kNoArguments);
  return Unquote(value);
}

// What may come between a function's name and its arguments.
bool IsMistralJoint(std::string_view text) {
  return text.empty() || text == kMistralArguments ||
         (text.starts_with(kMistralId) && text.ends_with(kMistralArguments));
}

}  // namespace

CallSplitter::CallSplitter(const ReplyRules& rules)
    : rules_(rules),
      format_(rules.syntax.calls),
      state_(format_ == CallFormat::kLlama ? State::kBeforeCall : State::kText),
      open_(CallOpener(format_)) {}

void CallSplitter::Push(std::string_view text, ReplyDelta& delta) {
  if (rules_.functions.empty()) {
    delta.content += text;
    return;
  }
  while (!text.empty()) {
    if (Take(text.front(), delta)) text.remove_prefix(1);
  }
}

void CallSplitter::Finish(ReplyDelta& delta) {
  // What is held after a call is its own punctuation.
  if (state_ != State::kAfterCall) GiveUp(delta);
  AddContent(open_.Reset(), delta);
  if (!ends_with_call_) delta.content += std::exchange(blank_, {});
}

bool CallSplitter::Take(char character, ReplyDelta& delta) {
  switch (state_) {
    case State::kText:
      return TakeText(character, delta);
    case State::kBeforeCall:
      return TakeBeforeCall(character, delta);
    case State::kHead:
      return TakeHead(character, delta);
    case State::kKey:
    case State::kValue:
      return TakeKeyOrValue(character, delta);
    case State::kArguments:
      return TakeArguments(character, delta);
    case State::kAfterCall:
      return TakeAfterCall(character, delta);
    default:
      return TakePunctuation(character, delta);
  }
}

bool CallSplitter::TakeText(char character, ReplyDelta& delta) {
  if (open_.Take(character)) {
    if (open_.whole()) {
      held_ = open_.Reset();
      state_ = State::kBeforeCall;
    }
    return true;
  }
  const bool again = open_.begun();
  AddContent(again ? open_.Reset() : std::string_view(&character, 1), delta);
  return !again;
}

bool CallSplitter::TakeBeforeCall(char character, ReplyDelta& delta) {
  call_ = {};
  if (character == '{') return Hold(character, State::kBeforeKey);
  if (ascii_isspace(character)) return Hold(character, state_);
  if (!IsMistral(format_)) return GiveUp(delta);
  return character == '[' ? Hold(character, state_) : StartPart(State::kHead);
}

bool CallSplitter::TakeHead(char character, ReplyDelta& delta) {
  if (ascii_isspace(character)) return GiveUp(delta);
  if (character != '{') return Hold(character, state_);
  const std::string_view name = part().substr(0, part().find('['));
  if (!rules_.functions.contains(name) || !IsMistralJoint(part().substr(name.size()))) return GiveUp(delta);
  call_ = {.name = std::string(name), .bare = true};
  Announce("", delta);
  return StartPart(State::kArguments);
}

bool CallSplitter::TakePunctuation(char character, ReplyDelta& delta) {
  if (ascii_isspace(character)) return Hold(character, state_);
  if (state_ == State::kBeforeKey && character == '"') return StartPart(State::kKey);
  if (state_ == State::kBeforeColon && character == ':') return Hold(character, State::kBeforeValue);
  if (state_ == State::kBeforeValue) {
    if (member_ != Member::kArguments || character != '{' || call_.name.empty()) return StartPart(State::kValue);
    Announce("", delta);
    return StartPart(State::kArguments);
  }
  if (state_ == State::kAfterValue && character == ',') return Hold(character, State::kBeforeKey);
  if (state_ == State::kAfterValue && character == '}' && !call_.name.empty()) {
    if (!call_.announced) Announce(kNoArguments, delta);
    held_.clear();
    state_ = State::kAfterCall;
    return true;
  }
  return GiveUp(delta);
}

bool CallSplitter::TakeKeyOrValue(char character, ReplyDelta& delta) {
  if (extent_.Take(character)) return Hold(character, state_);
  const bool key = state_ == State::kKey;
  if (!extent_.whole() || !(key ? ReadKey() : ReadValue(delta))) return GiveUp(delta);
  state_ = key ? State::kBeforeColon : State::kAfterValue;
  return false;
}

bool CallSplitter::TakeArguments(char character, ReplyDelta& delta) {
  if (extent_.Take(character)) {
    AddArguments({&character, 1}, delta);
    return true;
  }
  state_ = call_.bare ? State::kText : State::kAfterValue;
  return false;
}

bool CallSplitter::TakeAfterCall(char character, ReplyDelta& delta) {
  call_ = {};
  const bool in_tag = format_ == CallFormat::kHermes && close_.Take(character);
  if (close_.whole() || (IsMistral(format_) && character == ']')) {
    close_.Reset();
    held_.clear();
    state_ = State::kText;
    return true;
  }
  if (in_tag) return Hold(character, state_);
  if (!close_.Reset().empty()) return GiveUp(delta);
  if (character == '{') return Hold(character, State::kBeforeKey);
  if (ascii_isspace(character) || character == ',' || character == ';') return Hold(character, state_);
  return GiveUp(delta);
}

bool CallSplitter::Hold(char character, State next) {
  held_ += character;
  state_ = next;
  return true;
}

bool CallSplitter::StartPart(State part) {
  part_start_ = held_.size();
  extent_ = {};
  state_ = part;
  return false;
}

bool CallSplitter::GiveUp(ReplyDelta& delta) {
  AddContent(held_, delta);
  held_.clear();
  // A call that lacks its last brace may still have its closing tag.
  state_ = std::exchange(call_, {}).announced ? State::kAfterCall : State::kText;
  return false;
}

bool CallSplitter::ReadKey() {
  const std::string_view key = part().substr(1, part().size() - 2);
  if (key == "name") {
    member_ = Member::kName;
    return call_.name.empty();
  }
  if (key == "arguments" || key == "parameters") {
    member_ = Member::kArguments;
    return !call_.announced && !call_.arguments;
  }
  member_ = Member::kIgnored;
  return key == "id" || key == "type";
}

bool CallSplitter::ReadValue(ReplyDelta& delta) {
  if (member_ == Member::kName) {
    call_.name = Unquote(part()).value_or("");
    if (!rules_.functions.contains(call_.name)) return false;
  } else if (member_ == Member::kArguments) {
    call_.arguments = ArgumentsOf(part());
    if (!call_.arguments) return false;
  }
  if (call_.announced) {
    held_.clear();
  } else if (!call_.name.empty() && call_.arguments) {
    Announce(*call_.arguments, delta);
  }
  return true;
}

void CallSplitter::Announce(std::string_view arguments, ReplyDelta& delta) {
  held_.clear();
  call_.announced = true;
  ends_with_call_ = true;
  ++calls_;
  if (dropping()) return;
  delta.calls.push_back(
      {.index = calls_ - 1, .id = NewCallId(format_), .name = call_.name, .arguments = std::string(arguments)});
}

void CallSplitter::AddArguments(std::string_view text, ReplyDelta& delta) const {
  if (dropping()) return;
  if (delta.calls.empty()) delta.calls.push_back({.index = calls_ - 1});
  delta.calls.back().arguments += text;
}

void CallSplitter::AddContent(std::string_view text, ReplyDelta& delta) {
  for (const char character : text) {
    if (ascii_isspace(character)) {
      blank_ += character;
      continue;
    }
    if (has_content_ || !called()) delta.content += blank_;
    blank_.clear();
    delta.content += character;
    has_content_ = true;
    ends_with_call_ = false;
  }
}

}  // namespace vlmc
