#include "runtime/grammar/grammar_compiler.h"

#include <algorithm>
#include <list>
#include <mutex>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "runtime/engine/request.h"
#include "runtime/grammar/grammar_source.h"
#include "runtime/grammar/token_grammar.h"
#include "runtime/grammar/work_limits.h"
#include "support/digest.h"
#include "support/file.h"
#include "support/status.h"

namespace vlmc {
namespace {

constexpr size_t kCacheBytes = 256 << 20;
constexpr size_t kEntryBytes = 64 << 10;  // What a failure counts as, so that those are bounded too.

Digest KeyOf(const GrammarSpec& spec) {
  Digest key = {};
  for (const std::string* text : {&spec.text, &spec.reasoning_start, &spec.reasoning_end}) {
    key = Chained(key, AsBytes(*text));
  }
  return Chained(Chained(Chained(key, static_cast<int>(spec.kind)), spec.any_whitespace), spec.additional_properties);
}

}  // namespace

class GrammarCompiler::State {
 public:
  State(const Tokenizer& tokenizer, int vocab_size, std::vector<int32_t> stop_tokens, double max_seconds)
      : tokenizer_(tokenizer),
        vocab_size_(vocab_size),
        stop_tokens_(std::move(stop_tokens)),
        max_seconds_(max_seconds) {
    std::erase_if(stop_tokens_, [&](int32_t token) { return token < 0 || token >= vocab_size; });
  }

  absl::StatusOr<std::shared_ptr<const Grammar>> Compile(const GrammarSpec& spec) {
    if (stop_tokens_.empty()) return Invalid("needs a model that has a stop token");
    if (spec.text.size() > kMaxGrammarBytes) return Invalid("is over ", kMaxGrammarBytes, " bytes; simplify it");
    const std::shared_ptr<Entry> entry = Find(KeyOf(spec));
    // Requests that come together with one grammar wait for the first to compile it.
    std::call_once(entry->once, [&] {
      entry->result = Build(spec);
      Account(*entry);
    });
    RETURN_IF_ERROR(entry->result.status());
    return entry->result->grammar;
  }

 private:
  struct Entry {
    explicit Entry(const Digest& key) : key(key) {}

    Digest key;
    std::once_flag once;
    absl::StatusOr<SizedGrammar> result;
    size_t bytes = 0;  // As counted in the cache. Guarded by its mutex.
  };
  using Entries = std::list<std::shared_ptr<Entry>>;

  absl::StatusOr<SizedGrammar> Build(const GrammarSpec& spec) {
    std::call_once(indexed_, [&] { index_.emplace(tokenizer_, vocab_size_, stop_tokens_); });
    SizedGrammar built;
    double seconds = max_seconds_;
    RETURN_IF_ERROR(RunWithinLimits(seconds, [&]() -> absl::Status {
      ASSIGN_OR_RETURN(const GrammarSource source, ReadGrammar(spec, tokenizer_));
      ASSIGN_OR_RETURN(built, index_->Compile(source));
      return absl::OkStatus();
    }));
    return built;
  }

  std::shared_ptr<Entry> Find(const Digest& key) {
    const std::scoped_lock lock(mutex_);
    const auto [place, is_new] = places_.try_emplace(key);
    if (is_new) place->second = recent_.insert(recent_.begin(), std::make_shared<Entry>(key));
    recent_.splice(recent_.begin(), recent_, place->second);
    return recent_.front();
  }

  // Counts an entry that has been compiled, and drops those that were used longest ago.
  void Account(Entry& entry) {
    Entries dropped;  // Freed after the lock.
    const std::scoped_lock lock(mutex_);
    const auto place = places_.find(entry.key);
    if (place == places_.end() || place->second->get() != &entry) return;
    entry.bytes = kEntryBytes + (entry.result.ok() ? entry.result->bytes : 0);
    for (bytes_ += entry.bytes; bytes_ > kCacheBytes;) {
      dropped.splice(dropped.begin(), recent_, std::prev(recent_.end()));
      bytes_ -= dropped.front()->bytes;
      places_.erase(dropped.front()->key);
    }
  }

  const Tokenizer& tokenizer_;
  const int vocab_size_;
  std::vector<int32_t> stop_tokens_;
  const double max_seconds_;
  std::once_flag indexed_;
  std::optional<TokenIndex> index_;

  std::mutex mutex_;  // Guards what follows.
  Entries recent_;    // The latest first.
  absl::flat_hash_map<Digest, Entries::iterator> places_;
  size_t bytes_ = 0;
};

GrammarCompiler::GrammarCompiler(const Tokenizer& tokenizer, int vocab_size, std::vector<int32_t> stop_tokens,
                                 double max_seconds)
    : state_(std::make_unique<State>(tokenizer, vocab_size, std::move(stop_tokens), max_seconds)) {}

GrammarCompiler::~GrammarCompiler() = default;

absl::StatusOr<std::shared_ptr<const Grammar>> GrammarCompiler::Compile(const GrammarSpec& spec) const {
  absl::StatusOr<std::shared_ptr<const Grammar>> grammar = state_->Compile(spec);
  if (!grammar.ok()) return InField(spec.field, grammar.status());
  return grammar;
}

}  // namespace vlmc
