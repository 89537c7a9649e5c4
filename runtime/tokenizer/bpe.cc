#include "runtime/tokenizer/bpe.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "absl/strings/str_format.h"
#include "runtime/tokenizer/utf8.h"
#include "support/status.h"

namespace vlmc::tokenization {
namespace {

// Two non-negative numbers as one key, which orders by the first and then by the second.
uint64_t Pack(int32_t first, int32_t second) {
  return (static_cast<uint64_t>(first) << 32) | static_cast<uint32_t>(second);
}

absl::Status CheckSupported(const Setting& model) {
  if (!model["type"].IsNull()) RETURN_IF_ERROR(model["type"].RequireText("BPE"));
  if (model["merges"].IsNull()) return model["merges"].Unsupported("a BPE model, which lists its merges,");
  RETURN_IF_ERROR(model["merges"].Items().status());
  const Setting dropout = model["dropout"];
  if (!dropout.IsNull() && !dropout.Is(0)) return dropout.Unsupported("0");
  for (const Setting& affix : {model["continuing_subword_prefix"], model["end_of_word_suffix"]}) {
    if (!affix.IsNull()) RETURN_IF_ERROR(affix.RequireText(""));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Bpe> Bpe::From(const Setting& model, BpeLists lists) {
  RETURN_IF_ERROR(CheckSupported(model));
  Bpe bpe;
  RETURN_IF_ERROR(bpe.IndexVocabulary(std::move(lists.tokens), lists.ids));
  RETURN_IF_ERROR(bpe.IndexMerges(lists.merge_parts));
  RETURN_IF_ERROR(bpe.ReadOptions(model));
  return bpe;
}

absl::Status Bpe::ReadOptions(const Setting& model) {
  ASSIGN_OR_RETURN(fuse_unknown_, model["fuse_unk"].Flag(/*if_null=*/false));
  ASSIGN_OR_RETURN(ignore_merges_, model["ignore_merges"].Flag(/*if_null=*/false));
  ASSIGN_OR_RETURN(const bool byte_fallback, model["byte_fallback"].Flag(/*if_null=*/false));
  for (size_t byte = 0; byte < byte_ids_.size(); ++byte) {
    byte_ids_[byte] = byte_fallback ? Id(absl::StrFormat("<0x%02X>", byte)).value_or(kNone) : kNone;
  }
  const Setting unknown = model["unk_token"];
  if (unknown.IsNull()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::string_view token, unknown.Text());
  unknown_id_ = Id(token).value_or(kNone);
  return unknown_id_ == kNone ? unknown.Unsupported("a token of model.vocab") : absl::OkStatus();
}

absl::Status Bpe::IndexVocabulary(StringList spellings, const std::vector<int32_t>& ids) {
  if (ids.empty()) return Invalid("model.vocab has no tokens");
  spellings_ = std::make_unique<const StringList>(std::move(spellings));
  tokens_.resize(std::ranges::max(ids) + 1);
  ids_.reserve(ids.size());
  for (size_t index = 0; index < ids.size(); ++index) {
    const std::string_view token = (*spellings_)[index];
    const int32_t id = ids[index];
    if (!ids_.emplace(token, id).second) return Invalid("model.vocab lists \"", token, "\" twice");
    if (!tokens_[id].empty()) {
      return Invalid("model.vocab gives id ", id, " to both \"", tokens_[id], "\" and \"", token, "\"");
    }
    tokens_[id] = token;
    if (token.empty()) continue;
    const Character first = FirstCharacter(token);
    if (first.size != token.size()) continue;
    if (first.code >= std::ssize(character_ids_)) character_ids_.resize(first.code + 1, kNone);
    character_ids_[first.code] = id;
  }
  return absl::OkStatus();
}

absl::Status Bpe::IndexMerges(const StringList& parts) {
  merges_.reserve(parts.size() / 2);
  for (size_t rank = 0; rank < parts.size() / 2; ++rank) {
    const std::array<std::string_view, 3> tokens = {parts[2 * rank], parts[2 * rank + 1], parts.Joined(2 * rank, 2)};
    std::array<int32_t, 3> ids{};
    for (size_t i = 0; i < tokens.size(); ++i) {
      ids[i] = Id(tokens[i]).value_or(kNone);
      if (ids[i] == kNone)
        return Invalid("model.merges[", rank, "] needs \"", tokens[i], "\", which model.vocab lacks");
    }
    merges_[Pack(ids[0], ids[1])] = {.rank = static_cast<int32_t>(rank), .id = ids[2]};
  }
  return absl::OkStatus();
}

std::optional<int32_t> Bpe::Id(std::string_view token) const {
  const auto entry = ids_.find(token);
  return entry == ids_.end() ? std::nullopt : std::optional(entry->second);
}

Bpe::Merge Bpe::FindMerge(int32_t left, int32_t right) const {
  const auto entry = merges_.find(Pack(left, right));
  return entry == merges_.end() ? Merge{} : entry->second;
}

bool Bpe::AppendByteIds(std::string_view character, std::vector<int32_t>& ids) const {
  const auto id_of = [&](char byte) { return byte_ids_[static_cast<uint8_t>(byte)]; };
  if (std::ranges::find(character, kNone, id_of) != character.end()) return false;
  std::ranges::transform(character, std::back_inserter(ids), id_of);
  return true;
}

void Bpe::AppendCharacterIds(std::string_view word, std::vector<int32_t>& ids) const {
  // As in `tokenizers`, an unknown token waits for the next known character, and byte tokens overtake it.
  bool unknown_waits = false;
  while (!word.empty()) {
    const Character character = FirstCharacter(word);
    const int32_t id = character.code < std::ssize(character_ids_) ? character_ids_[character.code] : kNone;
    if (id != kNone) {
      if (std::exchange(unknown_waits, false)) ids.push_back(unknown_id_);
      ids.push_back(id);
    } else if (!AppendByteIds(word.substr(0, character.size), ids) && unknown_id_ != kNone) {
      if (unknown_waits && !fuse_unknown_) ids.push_back(unknown_id_);
      unknown_waits = true;
    }
    word.remove_prefix(character.size);
  }
  if (unknown_waits) ids.push_back(unknown_id_);
}

// Merges the pair of lowest rank, the leftmost of equals, until none is left.
void Bpe::ApplyMerges(Scratch& scratch) const {
  std::vector<Symbol>& symbols = scratch.symbols_;
  std::vector<uint64_t>& heap = scratch.candidates_;
  const auto consider = [&](int32_t position) {
    Symbol& symbol = symbols[position];
    symbol.with_next = symbol.next == kNone ? Merge{} : FindMerge(symbol.id, symbols[symbol.next].id);
    if (symbol.with_next.rank == kNone) return;
    heap.push_back(Pack(symbol.with_next.rank, position));
    std::ranges::push_heap(heap, std::greater{});
  };
  for (int32_t position = 0; position < std::ssize(symbols); ++position) consider(position);
  while (!heap.empty()) {
    std::ranges::pop_heap(heap, std::greater{});
    const uint64_t candidate = heap.back();
    heap.pop_back();
    const auto position = static_cast<int32_t>(candidate);
    Symbol& left = symbols[position];
    if (Pack(left.with_next.rank, position) != candidate) continue;  // One of the two has merged since.
    Symbol& right = symbols[left.next];
    left.id = left.with_next.id;
    left.next = right.next;
    right.with_next = {};
    if (left.next != kNone) symbols[left.next].previous = position;
    if (left.previous != kNone) consider(left.previous);
    consider(position);
  }
}

void Bpe::Encode(std::string_view word, Scratch& scratch, std::vector<int32_t>& ids) const {
  if (const std::optional<int32_t> id = ignore_merges_ ? Id(word) : std::nullopt) {
    ids.push_back(*id);
    return;
  }
  const size_t start = ids.size();
  AppendCharacterIds(word, ids);
  const auto count = static_cast<int32_t>(ids.size() - start);
  if (count < 2) return;
  std::vector<Symbol>& symbols = scratch.symbols_;
  symbols.resize(count);
  for (int32_t i = 0; i < count; ++i) symbols[i] = {.id = ids[start + i], .previous = i - 1, .next = i + 1};
  symbols.back().next = kNone;
  ApplyMerges(scratch);
  ids.resize(start);
  for (int32_t i = 0; i != kNone; i = symbols[i].next) ids.push_back(symbols[i].id);
}

}  // namespace vlmc::tokenization
