#pragma once

#include <bitset>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "runtime/tokenizer/bpe.h"
#include "runtime/tokenizer/normalizer.h"
#include "runtime/tokenizer/setting.h"

namespace vlmc::tokenization {

struct AddedToken {
  int32_t id = 0;
  std::string content;
  std::string spelling;  // What is searched for and decoded: `content`, after the normalizer if `normalized`.
  bool special = false;
  bool normalized = false;   // Is searched for after normalization rather than before.
  bool single_word = false;  // Does not count next to a word character.
  bool lstrip = false;       // Swallows the white space before it.
  bool rstrip = false;       // Swallows the white space after it.
};

// Reads `added_tokens`. Like `tokenizers`, it takes a token's id from the vocabulary, or else gives it the next free
// one, whatever id the entry states.
absl::StatusOr<std::vector<AddedToken>> ReadAddedTokens(const Setting& list, const Bpe& model,
                                                        const Normalizer& normalizer);

// Cuts added tokens out of text: the leftmost first, and the longest of those that start there.
class AddedTokenMatcher {
 public:
  using TextSink = absl::FunctionRef<absl::Status(std::string_view text, bool starts_input)>;

  void Add(AddedToken token);

  // In order, appends each token's id to `ids` and hands each non-empty stretch between tokens to `sink`.
  absl::Status Split(std::string_view text, std::vector<int32_t>& ids, TextSink sink) const;

 private:
  const AddedToken* LongestPrefix(std::string_view text) const;

  // A trie over bytes, whose root is node 0.
  absl::flat_hash_map<std::pair<int32_t, char>, int32_t> children_;
  absl::flat_hash_map<int32_t, AddedToken> token_at_node_;
  std::bitset<256> first_bytes_;
};

}  // namespace vlmc::tokenization
