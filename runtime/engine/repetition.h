#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "runtime/engine/request.h"

// Two guards against a reply that loops. Each is given the whole reply whenever that has grown by a token.
namespace vlmc {

class NgramIndex {
 public:
  explicit NgramIndex(NgramBan ban);

  void Extend(std::span<const int32_t> reply);
  // The tokens that would complete a run that the reply already has.
  std::vector<int32_t> Banned(std::span<const int32_t> reply) const;

 private:
  NgramBan ban_;
  uint64_t hash_ = 0;           // Of the reply's last size - 1 tokens.
  uint64_t oldest_weight_ = 1;  // In that hash, of the token that leaves it.
  // By the hash of a run without its last token: where each different run last ended.
  absl::flat_hash_map<uint64_t, absl::InlinedVector<int, 2>> ends_;
};

class RepetitionDetector {
 public:
  explicit RepetitionDetector(const RepetitionDetection& settings)
      : settings_(settings), matches_(settings.max_pattern_size + 1) {}

  // Returns whether the reply now ends in a repeated pattern.
  bool Extend(std::span<const int32_t> reply);

 private:
  RepetitionDetection settings_;
  std::vector<int64_t> matches_;  // By distance: how many of the last tokens equal the one that far before them.
};

}  // namespace vlmc
