#include "runtime/tokenizer/tokenizer.h"

#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/memory/memory.h"
#include "runtime/tokenizer/added_tokens.h"
#include "runtime/tokenizer/bpe.h"
#include "runtime/tokenizer/decoder.h"
#include "runtime/tokenizer/normalizer.h"
#include "runtime/tokenizer/post_processor.h"
#include "runtime/tokenizer/pre_tokenizer.h"
#include "runtime/tokenizer/tokenizer_file.h"
#include "runtime/tokenizer/utf8.h"
#include "support/log.h"
#include "support/status.h"

namespace vlmc {

using tokenization::AddedToken;
using tokenization::AddedTokenMatcher;
using tokenization::Bpe;
using tokenization::Decoder;
using tokenization::Normalizer;
using tokenization::PostProcessor;
using tokenization::PreTokenizer;
using tokenization::Setting;

namespace {

absl::StatusOr<Decoder> ReadDecoder(const Setting& stage, const Bpe& model, const std::vector<AddedToken>& added) {
  std::vector<std::string_view> spellings = model.tokens();
  for (const AddedToken& token : added) {
    if (token.id >= std::ssize(spellings)) spellings.resize(token.id + 1);
    spellings[token.id] = token.spelling;
  }
  ASSIGN_OR_RETURN(Decoder decoder, Decoder::From(stage, spellings));
  for (const AddedToken& token : added) {
    // `tokenizers` knows special tokens by their spelling, so it keeps one that the normalizer has changed.
    if (token.special && token.spelling == token.content) decoder.MarkSkippable(token.id);
  }
  return decoder;
}

}  // namespace

// In the order that text passes through them.
struct Tokenizer::Stages {
  AddedTokenMatcher raw_tokens;
  Normalizer normalizer;
  AddedTokenMatcher normalized_tokens;
  PreTokenizer pre_tokenizer;
  Bpe model;
  PostProcessor post_processor;
  Decoder decoder;

  absl::flat_hash_map<std::string, int32_t> added_ids;
  absl::flat_hash_set<int32_t> special_ids;
};

Tokenizer::Tokenizer(std::unique_ptr<const Stages> stages) : stages_(std::move(stages)) {}
Tokenizer::~Tokenizer() = default;

absl::StatusOr<std::unique_ptr<Tokenizer>> Tokenizer::FromJson(std::string_view tokenizer_json) {
  ASSIGN_OR_RETURN(tokenization::TokenizerFile file, tokenization::ParseTokenizerFile(tokenizer_json));
  const Setting root(*file.settings);
  if (!root["version"].IsNull()) RETURN_IF_ERROR(root["version"].RequireText("1.0"));
  auto stages = std::make_unique<Stages>();
  ASSIGN_OR_RETURN(stages->model, Bpe::From(root["model"], std::move(file.lists)));
  ASSIGN_OR_RETURN(stages->normalizer, Normalizer::From(root["normalizer"]));
  ASSIGN_OR_RETURN(stages->pre_tokenizer, PreTokenizer::From(root["pre_tokenizer"]));
  ASSIGN_OR_RETURN(std::vector<AddedToken> added,
                   ReadAddedTokens(root["added_tokens"], stages->model, stages->normalizer));
  ASSIGN_OR_RETURN(stages->decoder, ReadDecoder(root["decoder"], stages->model, added));
  ASSIGN_OR_RETURN(stages->post_processor, PostProcessor::From(root["post_processor"], stages->decoder.size()));
  for (AddedToken& token : added) {
    stages->added_ids.emplace(token.content, token.id);
    if (token.special) stages->special_ids.insert(token.id);
    AddedTokenMatcher& matcher = token.normalized ? stages->normalized_tokens : stages->raw_tokens;
    matcher.Add(std::move(token));
  }
  return absl::WrapUnique(new Tokenizer(std::move(stages)));
}

absl::StatusOr<std::vector<int32_t>> Tokenizer::Encode(std::string_view text, bool add_special_tokens) const {
  return Encode(text, add_special_tokens, [](std::string_view stretch) { return std::string(stretch); });
}

absl::StatusOr<std::vector<int32_t>> Tokenizer::Encode(
    std::string_view text, bool add_special_tokens, absl::FunctionRef<std::string(std::string_view)> unescape) const {
  if (text.size() > kMaxTextBytes) {
    return Invalid("the text has ", HumanBytes(text.size()), ", but the limit is ", HumanBytes(kMaxTextBytes));
  }
  if (const size_t valid = tokenization::ScanUtf8(text).valid; valid < text.size()) {
    return Invalid("the text is not valid UTF-8 at byte ", valid);
  }
  const Stages& stages = *stages_;
  std::vector<int32_t> ids;
  if (add_special_tokens) ids = stages.post_processor.before;
  Bpe::Scratch scratch;
  const auto encode_word = [&](std::string_view word) { stages.model.Encode(word, scratch, ids); };
  RETURN_IF_ERROR(stages.raw_tokens.Split(text, ids, [&](std::string_view raw, bool starts_text) {
    return stages.normalized_tokens.Split(stages.normalizer.Apply(raw), ids, [&](std::string_view part, bool first) {
      return stages.pre_tokenizer.Split(unescape(part), starts_text && first, encode_word);
    });
  }));
  if (add_special_tokens) ids.insert(ids.end(), stages.post_processor.after.begin(), stages.post_processor.after.end());
  return ids;
}

std::optional<int32_t> Tokenizer::TokenId(std::string_view token) const {
  const auto added = stages_->added_ids.find(token);
  return added == stages_->added_ids.end() ? stages_->model.Id(token) : added->second;
}

std::string_view Tokenizer::TokenBytes(int32_t id) const { return stages_->decoder.Find(id).bytes; }
bool Tokenizer::IsSpecial(int32_t id) const { return stages_->special_ids.contains(id); }
int32_t Tokenizer::size() const { return stages_->decoder.size(); }
const Decoder& Tokenizer::decoder() const { return stages_->decoder; }

}  // namespace vlmc
