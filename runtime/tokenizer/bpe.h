#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "runtime/tokenizer/setting.h"
#include "runtime/tokenizer/tokenizer_file.h"

namespace vlmc::tokenization {

// The `model` stage: the vocabulary, and byte-pair encoding of one word at a time.
class Bpe {
 public:
  // Buffers that a caller keeps from word to word.
  class Scratch;

  static absl::StatusOr<Bpe> From(const Setting& model, BpeLists lists);

  // Appends the ids of `word`, which is valid UTF-8 and shorter than 2 GiB. Takes O(n log n).
  void Encode(std::string_view word, Scratch& scratch, std::vector<int32_t>& ids) const;

  std::optional<int32_t> Id(std::string_view token) const;
  // Tokens by id; empty where the vocabulary has a gap.
  const std::vector<std::string_view>& tokens() const { return tokens_; }
  int32_t token_count() const { return static_cast<int32_t>(ids_.size()); }

 private:
  static constexpr int32_t kNone = -1;

  struct Merge {
    int32_t rank = kNone;
    int32_t id = kNone;
  };

  // A node of the linked list that merging shortens.
  struct Symbol {
    int32_t id;
    int32_t previous;
    int32_t next;
    Merge with_next;
  };

  absl::Status ReadOptions(const Setting& model);
  absl::Status IndexVocabulary(StringList spellings, const std::vector<int32_t>& ids);
  absl::Status IndexMerges(const StringList& parts);
  Merge FindMerge(int32_t left, int32_t right) const;
  void AppendCharacterIds(std::string_view word, std::vector<int32_t>& ids) const;
  bool AppendByteIds(std::string_view character, std::vector<int32_t>& ids) const;
  void ApplyMerges(Scratch& scratch) const;

  std::unique_ptr<const StringList> spellings_;  // Behind a pointer, so that views of it survive a move.
  std::vector<std::string_view> tokens_;
  absl::flat_hash_map<std::string_view, int32_t> ids_;
  absl::flat_hash_map<uint64_t, Merge> merges_;
  std::vector<int32_t> character_ids_;   // By code point.
  std::array<int32_t, 256> byte_ids_{};  // The <0xNN> tokens; all kNone without `byte_fallback`.
  int32_t unknown_id_ = kNone;
  bool fuse_unknown_ = false;
  bool ignore_merges_ = false;
};

class Bpe::Scratch {
  friend class Bpe;
  std::vector<Symbol> symbols_;
  std::vector<uint64_t> candidates_;
};

}  // namespace vlmc::tokenization
