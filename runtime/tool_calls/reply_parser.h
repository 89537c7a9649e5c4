#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "runtime/tool_calls/reply_syntax.h"

namespace vlmc {

// What to look for in the replies to one request. By default, all text is content.
struct ReplyRules {
  ReplySyntax syntax;
  Reasoning reasoning = Reasoning::kClosed;
  absl::flat_hash_set<std::string> functions;  // Only these can be called.
  bool parallel_calls = true;                  // If not, calls after the first are dropped.
};

// For Request::shown_special_tokens.
std::vector<int32_t> ShownSpecialTokens(const ReplyRules& rules, const Tokenizer& tokenizer);

struct CallDelta {
  int index = 0;
  std::string id;  // This and `name` are whole in a call's first delta, and empty in the others.
  std::string name;
  std::string arguments;
};

// A whole reply, or a stretch of one.
struct ReplyDelta {
  std::string reasoning;
  std::string content;
  std::vector<CallDelta> calls;  // One for each call that the stretch touches, in order.

  bool empty() const { return reasoning.empty() && content.empty() && calls.empty(); }
};

// Splits one reply into reasoning, content and tool calls, in linear time. How the text is cut into pieces makes no
// difference, and pieces of valid UTF-8 give deltas of valid UTF-8.
class ReplyParser {
 public:
  explicit ReplyParser(std::shared_ptr<const ReplyRules> rules);
  ReplyParser(ReplyParser&&) noexcept;
  ReplyParser& operator=(ReplyParser&&) noexcept;
  ~ReplyParser();

  // Appends to `delta` what later text cannot change. A stream empties `delta` after each chunk; left alone, it grows
  // into the whole reply.
  void Push(std::string_view text, ReplyDelta& delta);
  // Appends what was held back, when the reply ends.
  void Finish(ReplyDelta& delta);

  bool called() const;

 private:
  struct Stages;
  std::unique_ptr<Stages> stages_;
};

}  // namespace vlmc
