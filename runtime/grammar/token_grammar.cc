#include "runtime/grammar/token_grammar.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "runtime/grammar/work_limits.h"
#include "support/status.h"
#include "xgrammar/matcher.h"

namespace vlmc {
namespace {

// The engine waits for masks, and an ambiguous grammar can make each one slower than the last.
// So a sequence earns time with each use of its matcher, and can save up only so much.
constexpr double kSecondsPerUse = 0.01;
constexpr double kMaxSavedSeconds = 0.25;
// XGrammar gives a third of this to the masks of rules that grammars have in common.
constexpr int64_t kXGrammarCacheBytes = 3 * (int64_t{64} << 20);

void Allow(std::span<uint32_t> mask, int32_t token) { mask[token / 32] |= 1U << (token % 32); }

bool Allows(std::span<const uint32_t> mask, int32_t token) {
  return token >= 0 && std::cmp_less(token / 32, mask.size()) && ((mask[token / 32] >> (token % 32)) & 1U) != 0;
}

xgrammar::TokenizerInfo Describe(const Tokenizer& tokenizer, int vocab_size, const std::vector<int32_t>& stop_tokens) {
  std::vector<std::string> spellings(std::min(tokenizer.size(), vocab_size));
  for (int32_t token = 0; std::cmp_less(token, spellings.size()); ++token) {
    // No UTF-8 has this byte, so no string matches a special token. Free text that excludes its spelling excludes it.
    spellings[token] = absl::StrCat(tokenizer.IsSpecial(token) ? "\xFF" : "", tokenizer.TokenBytes(token));
  }
  // XGrammar knows only of the stop tokens that have a place in the list.
  for (const int32_t token : stop_tokens) spellings.resize(std::max<size_t>(spellings.size(), token + 1));
  return {spellings, xgrammar::VocabType::RAW, vocab_size, stop_tokens};
}

class TokenGrammar : public Grammar, public std::enable_shared_from_this<TokenGrammar> {
 public:
  TokenGrammar(xgrammar::CompiledGrammar compiled, std::vector<uint32_t> usable_tokens)
      : compiled_(std::move(compiled)), usable_tokens_(std::move(usable_tokens)) {}

  std::unique_ptr<Constraint> Start() const override;

  const xgrammar::CompiledGrammar& compiled() const { return compiled_; }
  std::span<const uint32_t> usable_tokens() const { return usable_tokens_; }

 private:
  xgrammar::CompiledGrammar compiled_;
  std::vector<uint32_t> usable_tokens_;
};

class TokenConstraint : public Constraint {
 public:
  explicit TokenConstraint(std::shared_ptr<const TokenGrammar> grammar) : grammar_(std::move(grammar)) {}

  void FillMask(std::span<uint32_t> mask) override {
    const std::span<const uint32_t> usable = grammar_->usable_tokens();
    auto words = static_cast<int64_t>(usable.size());
    DLTensor tensor = {
        .data = mask.data(), .device = {kDLCPU}, .ndim = 1, .dtype = xgrammar::GetBitmaskDLType(), .shape = &words};
    const bool is_filled = mask.size() >= usable.size() && Use([&] { matcher_->FillNextTokenBitmask(&tensor); });
    const size_t filled = is_filled ? usable.size() : 0;
    std::ranges::transform(mask.first(filled), usable, mask.begin(), std::bit_and());
    std::ranges::fill(mask.subspan(filled), 0);
  }

  bool Accept(int32_t token) override {
    bool is_accepted = false;
    return Allows(grammar_->usable_tokens(), token) && Use([&] { is_accepted = matcher_->AcceptToken(token); }) &&
           is_accepted;
  }

  bool finished() const override { return status_.ok() && matcher_ && matcher_->IsTerminated(); }
  const absl::Status& status() const { return status_; }

 private:
  // Once the matcher has been interrupted, it allows nothing.
  bool Use(absl::FunctionRef<void()> work) {
    if (!status_.ok() || finished()) return false;
    saved_seconds_ = std::min(saved_seconds_ + kSecondsPerUse, kMaxSavedSeconds);
    status_ = RunWithinLimits(saved_seconds_, [&] {
      if (!matcher_) matcher_.emplace(grammar_->compiled());
      work();
      return absl::OkStatus();
    });
    return status_.ok();
  }

  std::shared_ptr<const TokenGrammar> grammar_;
  std::optional<xgrammar::GrammarMatcher> matcher_;
  absl::Status status_;
  double saved_seconds_ = kMaxSavedSeconds;
};

std::unique_ptr<Constraint> TokenGrammar::Start() const {
  return std::make_unique<TokenConstraint>(shared_from_this());
}

}  // namespace

TokenIndex::TokenIndex(const Tokenizer& tokenizer, int vocab_size, const std::vector<int32_t>& stop_tokens)
    : vocab_size_(vocab_size),
      usual_tokens_(xgrammar::GetBitmaskSize(vocab_size)),
      compiler_(Describe(tokenizer, vocab_size, stop_tokens), /*max_threads=*/1, /*cache_enabled=*/true,
                kXGrammarCacheBytes) {
  for (int32_t token = 0; token < vocab_size; ++token) {
    if (!tokenizer.TokenBytes(token).empty() && !tokenizer.IsSpecial(token)) Allow(usual_tokens_, token);
  }
  for (const int32_t token : stop_tokens) Allow(usual_tokens_, token);
}

absl::StatusOr<SizedGrammar> TokenIndex::Compile(const GrammarSource& source) const {
  std::vector<uint32_t> usable = usual_tokens_;
  for (const int32_t token : source.named_tokens) {
    if (token >= vocab_size_) return Invalid("the model has no token ", token);
    Allow(usable, token);
  }
  const auto grammar = std::make_shared<TokenGrammar>(compiler_.CompileGrammar(source.rules), std::move(usable));

  TokenConstraint trial(grammar);
  std::vector<uint32_t> mask(usual_tokens_.size());
  trial.FillMask(mask);
  RETURN_IF_ERROR(InContext("its first token", trial.status()));
  if (std::ranges::none_of(mask, std::identity())) return Invalid("no reply matches it");
  return SizedGrammar{grammar, grammar->compiled().MemorySizeBytes() + std::span(mask).size_bytes()};
}

}  // namespace vlmc
