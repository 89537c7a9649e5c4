#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "runtime/tool_calls/marker_matcher.h"
#include "runtime/tool_calls/reply_parser.h"
#include "runtime/tool_calls/value_extent.h"

namespace vlmc {

// Splits an answer into content and tool calls. Text that may be a call is held until it has named a function and its
// arguments begin: then the call is announced, for good. Held text that turns out otherwise is content, and is not read
// a second time.
class CallSplitter {
 public:
  // The rules outlive it.
  explicit CallSplitter(const ReplyRules& rules);

  void Push(std::string_view text, ReplyDelta& delta);
  void Finish(ReplyDelta& delta);
  bool called() const { return calls_ > 0; }

 private:
  enum class State : uint8_t {
    kText,
    kBeforeCall,
    kHead,  // Mistral's name[ARGS]
    kBeforeKey,
    kKey,
    kBeforeColon,
    kBeforeValue,
    kValue,      // One that is held whole.
    kArguments,  // Those that are passed on as they come.
    kAfterValue,
    kAfterCall,
  };
  enum class Member : uint8_t { kName, kArguments, kIgnored };

  struct Call {
    std::string name;
    std::optional<std::string> arguments;  // If they came before the name, or not as an object.
    bool announced = false;
    bool bare = false;  // Its arguments are in no enclosing object.
  };

  // These return false if the character must be taken again, in the new state.
  bool Take(char character, ReplyDelta& delta);
  bool TakeText(char character, ReplyDelta& delta);
  bool TakeBeforeCall(char character, ReplyDelta& delta);
  bool TakeHead(char character, ReplyDelta& delta);
  bool TakePunctuation(char character, ReplyDelta& delta);
  bool TakeKeyOrValue(char character, ReplyDelta& delta);
  bool TakeArguments(char character, ReplyDelta& delta);
  bool TakeAfterCall(char character, ReplyDelta& delta);
  bool Hold(char character, State next);
  bool StartPart(State part);
  bool GiveUp(ReplyDelta& delta);

  // False if a call cannot have it.
  bool ReadKey();
  bool ReadValue(ReplyDelta& delta);

  void Announce(std::string_view arguments, ReplyDelta& delta);
  void AddArguments(std::string_view text, ReplyDelta& delta) const;
  void AddContent(std::string_view text, ReplyDelta& delta);
  bool dropping() const { return !rules_.parallel_calls && calls_ > 1; }
  std::string_view part() const { return std::string_view(held_).substr(part_start_); }

  const ReplyRules& rules_;
  CallFormat format_;
  State state_;
  MarkerMatcher open_;
  MarkerMatcher close_{kHermesClose};
  std::string held_;
  size_t part_start_ = 0;  // Of the key, value or head that `held_` ends with.
  ValueExtent extent_;
  Member member_ = Member::kIgnored;
  Call call_;
  int calls_ = 0;

  std::string blank_;  // White space, which is content unless only calls precede or follow it.
  bool has_content_ = false;
  bool ends_with_call_ = false;
};

}  // namespace vlmc
