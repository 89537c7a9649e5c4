#pragma once

#include <span>
#include <string>

#include "runtime/tool_calls/reply_syntax.h"
#include "support/json.h"

namespace vlmc {

struct ToolFunction {
  std::string name;  // Needs no escaping in JSON.
  Json schema;       // Of its arguments.
  bool strict = false;
};

// Writes a model's calls as formats of XGrammar's structural tags. Its arguments outlive it.
class CallGrammar {
 public:
  // Unless `all_strict`, a function that is not strict takes any object.
  CallGrammar(CallFormat format, std::span<const ToolFunction> functions, bool all_strict, bool parallel,
              const Tokenizer& tokenizer)
      : format_(format), functions_(functions), all_strict_(all_strict), parallel_(parallel), tokenizer_(tokenizer) {}

  // At least one call, and nothing else.
  Json Calls() const;
  // Free text, in which anything that opens a call goes on as a valid one.
  Json TextOrCalls() const;

 private:
  Json Marker(std::string_view text) const;
  Json OneCall() const;
  Json Several(Json call, std::string_view separator) const;

  CallFormat format_;
  std::span<const ToolFunction> functions_;
  bool all_strict_;
  bool parallel_;
  const Tokenizer& tokenizer_;
};

}  // namespace vlmc
