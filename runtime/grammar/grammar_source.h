#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/grammar/grammar_spec.h"
#include "runtime/tokenizer/tokenizer.h"
#include "xgrammar/grammar.h"

namespace vlmc {

// A grammar in XGrammar's terms, before it meets the vocabulary.
struct GrammarSource {
  xgrammar::Grammar rules;
  std::vector<int32_t> named_tokens;  // The only special tokens that it may allow.
};

// Run it within work limits.
absl::StatusOr<GrammarSource> ReadGrammar(const GrammarSpec& spec, const Tokenizer& tokenizer);

}  // namespace vlmc
