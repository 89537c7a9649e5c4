#include "runtime/tool_calls/reasoning_splitter.h"

#include <utility>

#include "absl/strings/ascii.h"

namespace vlmc {

ReasoningSplitter::ReasoningSplitter(const ReplySyntax& syntax, Reasoning start)
    : state_(start == Reasoning::kClosed ? State::kAnswer : State::kStart),
      prompt_opened_(start == Reasoning::kOpen),
      open_(syntax.reasoning_open),
      close_(syntax.reasoning_close) {}

void ReasoningSplitter::Push(std::string_view text, std::string& reasoning, std::string& answer) {
  while (!text.empty() && state_ != State::kAnswer) {
    if (Take(text.front(), reasoning, answer)) text.remove_prefix(1);
  }
  answer += text;
}

void ReasoningSplitter::Finish(std::string& reasoning, std::string& answer) {
  if (state_ == State::kStart) StartUnmarked(reasoning, answer);
  if (state_ == State::kInside) Release(close_.Reset(), reasoning);
}

bool ReasoningSplitter::Take(char character, std::string& reasoning, std::string& answer) {
  if (state_ == State::kInside) {
    TakeInside(character, reasoning);
  } else if (state_ == State::kJustClosed) {
    if (character != '\n') state_ = State::kAnswer;
    return character == '\n';
  } else if (!open_.begun() && absl::ascii_isspace(character)) {
    blank_ += character;
  } else if (!open_.Take(character)) {
    StartUnmarked(reasoning, answer);
    return false;
  } else if (open_.whole()) {
    blank_.clear();
    state_ = State::kInside;
  }
  return true;
}

void ReasoningSplitter::StartUnmarked(std::string& reasoning, std::string& answer) {
  const std::string held = std::exchange(blank_, {}).append(open_.Reset());
  state_ = prompt_opened_ ? State::kInside : State::kAnswer;
  Push(held, reasoning, answer);
}

void ReasoningSplitter::TakeInside(char character, std::string& reasoning) {
  if (close_.begun() && !close_.Take(character)) Release(close_.Reset(), reasoning);
  if (close_.whole()) {
    state_ = State::kJustClosed;
  } else if (close_.begun() || close_.Take(character)) {
    return;
  } else if (character != '\n') {
    Release({&character, 1}, reasoning);
  } else if (has_reasoning_) {
    blank_ += character;
  }
}

void ReasoningSplitter::Release(std::string_view text, std::string& reasoning) {
  reasoning.append(blank_).append(text);
  blank_.clear();
  has_reasoning_ = true;
}

}  // namespace vlmc
