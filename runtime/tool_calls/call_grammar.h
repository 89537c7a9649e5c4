#pragma once

#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "runtime/grammar/grammar_spec.h"
#include "runtime/tool_calls/reply_syntax.h"
#include "support/json.h"

namespace vlmc {

struct ToolFunction {
  std::string name;  // Needs no escaping in JSON.
  Json schema;       // What a grammar holds its arguments to.
};

// Writes grammars of calls in a model's own format. It takes at least one function, and its arguments outlive it.
class CallGrammar {
 public:
  CallGrammar(CallFormat format, std::span<const ToolFunction> functions, bool parallel, const Tokenizer& tokenizer)
      : format_(format), functions_(functions), parallel_(parallel), tokenizer_(tokenizer) {}

  // At least one call, and nothing else.
  GrammarSpec Calls() const;
  // Free text, which calls may follow. Whatever opens a call goes on as a valid one.
  GrammarSpec TextAndCalls() const;
  absl::StatusOr<GrammarSpec> CallsOr(const GrammarSpec& answer) const;

 private:
  // These are formats of XGrammar's structural tags.
  Json Marker(std::string_view text) const;
  Json OneCall() const;
  Json Several(const Json& call, std::string_view separator) const;
  Json AllCalls() const;

  CallFormat format_;
  std::span<const ToolFunction> functions_;
  bool parallel_;
  const Tokenizer& tokenizer_;
};

}  // namespace vlmc
