#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/engine/constraint.h"
#include "runtime/grammar/grammar_spec.h"
#include "runtime/tokenizer/tokenizer.h"

namespace vlmc {

inline constexpr size_t kMaxGrammarBytes = 1 << 20;

// Compiles grammars for one model, and keeps the recent ones. Threads may share it. Making one costs nothing: the
// vocabulary is indexed for the first grammar.
class GrammarCompiler {
 public:
  // The tokenizer outlives this. `vocab_size` and `stop_tokens` are the model's, as in EngineOptions. A grammar is
  // refused once it has taken `max_seconds` of a core.
  GrammarCompiler(const Tokenizer& tokenizer, int vocab_size, std::vector<int32_t> stop_tokens,
                  double max_seconds = 10);
  GrammarCompiler(const GrammarCompiler&) = delete;
  GrammarCompiler& operator=(const GrammarCompiler&) = delete;
  ~GrammarCompiler();

  // Blocks while it compiles. An error has the spec's field.
  absl::StatusOr<std::shared_ptr<const Grammar>> Compile(const GrammarSpec& spec) const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace vlmc
