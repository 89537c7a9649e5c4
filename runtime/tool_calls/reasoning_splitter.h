#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "runtime/tool_calls/marker_matcher.h"
#include "runtime/tool_calls/reply_syntax.h"

namespace vlmc {

// Splits the reasoning that a reply starts with from the answer that follows. Newlines beside the marks belong to
// neither.
class ReasoningSplitter {
 public:
  ReasoningSplitter(const ReplySyntax& syntax, Reasoning start);

  // Both append.
  void Push(std::string_view text, std::string& reasoning, std::string& answer);
  void Finish(std::string& reasoning, std::string& answer);

 private:
  enum class State : uint8_t { kStart, kInside, kJustClosed, kAnswer };

  // False if the character must be taken again, in the new state.
  bool Take(char character, std::string& reasoning, std::string& answer);
  void StartUnmarked(std::string& reasoning, std::string& answer);
  void TakeInside(char character, std::string& reasoning);
  void Release(std::string_view text, std::string& reasoning);

  State state_;
  bool prompt_opened_;
  MarkerMatcher open_;
  MarkerMatcher close_;
  std::string blank_;  // Held until it is known whether a mark follows.
  bool has_reasoning_ = false;
};

}  // namespace vlmc
