#include "runtime/tokenizer/added_tokens.h"

#include <algorithm>

#include "runtime/tokenizer/regex.h"
#include "runtime/tokenizer/utf8.h"
#include "support/status.h"

namespace vlmc::tokenization {
namespace {

// Matching may compare this many bytes at each position of a text.
constexpr size_t kMaxContentBytes = 1024;

absl::StatusOr<AddedToken> ReadAddedToken(const Setting& entry, const Normalizer& normalizer) {
  AddedToken token;
  ASSIGN_OR_RETURN(token.content, entry["content"].Text());
  if (token.content.size() > kMaxContentBytes) {
    return entry["content"].Unsupported(absl::StrCat("a token of up to ", kMaxContentBytes, " bytes"));
  }
  ASSIGN_OR_RETURN(token.special, entry["special"].Flag(/*if_null=*/false));
  ASSIGN_OR_RETURN(token.normalized, entry["normalized"].Flag(/*if_null=*/!token.special));
  ASSIGN_OR_RETURN(token.single_word, entry["single_word"].Flag(/*if_null=*/false));
  ASSIGN_OR_RETURN(token.lstrip, entry["lstrip"].Flag(/*if_null=*/false));
  ASSIGN_OR_RETURN(token.rstrip, entry["rstrip"].Flag(/*if_null=*/false));
  token.spelling = token.normalized ? normalizer.Apply(token.content) : token.content;
  return token;
}

// Whether the first character of `text` is in the class that `one_character` matches.
bool StartsWith(std::string_view text, const Regex& one_character) {
  return !text.empty() && !one_character.Find(text.substr(0, FirstCharacter(text).size)).value_or("").empty();
}

bool StartsWithSpace(std::string_view text) {
  static const Regex kSpace = *Regex::Compile(R"(\s)");
  return StartsWith(text, kSpace);
}

bool StartsWithWordCharacter(std::string_view text) {
  static const Regex kWordCharacter = *Regex::Compile("[\\p{Alphabetic}\\p{M}\\p{Nd}\\p{Pc}\u200C\u200D]");
  return StartsWith(text, kWordCharacter);
}

bool TouchesWord(std::string_view text, size_t begin, size_t end) {
  return StartsWithWordCharacter(text.substr(end)) ||
         (begin > 0 && StartsWithWordCharacter(text.substr(LastCharacterOffset(text.substr(0, begin)))));
}

size_t SkipSpaceForward(std::string_view text, size_t offset) {
  while (StartsWithSpace(text.substr(offset))) offset += FirstCharacter(text.substr(offset)).size;
  return offset;
}

// Never returns less than `limit`.
size_t SkipSpaceBackward(std::string_view text, size_t offset, size_t limit) {
  while (offset > limit) {
    const size_t previous = LastCharacterOffset(text.substr(0, offset));
    if (!StartsWithSpace(text.substr(previous))) return offset;
    offset = previous;
  }
  return limit;
}

}  // namespace

absl::StatusOr<std::vector<AddedToken>> ReadAddedTokens(const Setting& list, const Bpe& model,
                                                        const Normalizer& normalizer) {
  ASSIGN_OR_RETURN(const std::vector<Setting> entries, list.Items());
  std::vector<AddedToken> tokens;
  absl::flat_hash_map<std::string, size_t> index_of_content;
  int32_t next_id = model.token_count();
  for (const Setting& entry : entries) {
    ASSIGN_OR_RETURN(AddedToken token, ReadAddedToken(entry, normalizer));
    if (token.content.empty()) continue;
    const auto [known, is_new] = index_of_content.emplace(token.content, tokens.size());
    if (is_new) {
      const std::optional<int32_t> id = model.Id(token.content);
      token.id = id ? *id : next_id++;
      tokens.push_back(std::move(token));
    } else {
      AddedToken& earlier = tokens[known->second];
      token.id = earlier.id;
      token.special |= earlier.special;
      earlier = std::move(token);
    }
  }
  return tokens;
}

void AddedTokenMatcher::Add(AddedToken token) {
  first_bytes_.set(static_cast<uint8_t>(token.spelling.front()));
  int32_t node = 0;
  for (const char byte : token.spelling) {
    node = children_.try_emplace({node, byte}, static_cast<int32_t>(children_.size() + 1)).first->second;
  }
  token_at_node_.emplace(node, std::move(token));
}

const AddedToken* AddedTokenMatcher::LongestPrefix(std::string_view text) const {
  const AddedToken* longest = nullptr;
  int32_t node = 0;
  for (const char byte : text) {
    const auto child = children_.find({node, byte});
    if (child == children_.end()) break;
    node = child->second;
    if (const auto token = token_at_node_.find(node); token != token_at_node_.end()) longest = &token->second;
  }
  return longest;
}

absl::Status AddedTokenMatcher::Split(std::string_view text, std::vector<int32_t>& ids, TextSink sink) const {
  size_t handled = 0;
  size_t space_end = 0;  // How far `rstrip` has looked, so that no run of white space is read twice.
  for (size_t offset = 0; offset < text.size();) {
    const AddedToken* token =
        first_bytes_[static_cast<uint8_t>(text[offset])] ? LongestPrefix(text.substr(offset)) : nullptr;
    if (token == nullptr) {
      ++offset;
      continue;
    }
    size_t begin = offset;
    size_t end = offset + token->spelling.size();
    offset = end;  // The search goes on here even if `rstrip` swallows more.
    if (token->single_word && TouchesWord(text, begin, end)) continue;
    if (token->lstrip) begin = SkipSpaceBackward(text, begin, handled);
    if (token->rstrip) end = space_end = SkipSpaceForward(text, std::max(end, space_end));
    if (handled < begin) RETURN_IF_ERROR(sink(text.substr(handled, begin - handled), handled == 0));
    if (begin < end) ids.push_back(token->id);
    handled = end;
  }
  return handled < text.size() ? sink(text.substr(handled), handled == 0) : absl::OkStatus();
}

}  // namespace vlmc::tokenization
