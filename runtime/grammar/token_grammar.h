#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/engine/constraint.h"
#include "runtime/grammar/grammar_source.h"
#include "runtime/tokenizer/tokenizer.h"
#include "xgrammar/compiler.h"

namespace vlmc {

struct SizedGrammar {
  std::shared_ptr<const Grammar> grammar;
  size_t bytes = 0;
};

// A model's vocabulary, indexed to turn grammars over bytes into grammars over tokens. Threads may share it.
class TokenIndex {
 public:
  TokenIndex(const Tokenizer& tokenizer, int vocab_size, const std::vector<int32_t>& stop_tokens);

  // Run it within work limits.
  absl::StatusOr<SizedGrammar> Compile(const GrammarSource& source) const;

 private:
  int vocab_size_;
  std::vector<uint32_t> usual_tokens_;  // A mask of those that are text or stop the reply.
  mutable xgrammar::GrammarCompiler compiler_;
};

}  // namespace vlmc
