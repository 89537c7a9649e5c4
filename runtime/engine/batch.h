#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "plan/ports.h"
#include "plan/sampling.h"
#include "runtime/vision/visual_prompt.h"

namespace vlmc {

using SequenceId = uint64_t;

// The most that one batch may hold.
struct BatchLimits {
  int tokens;
  int query_tokens;  // Of one sequence.
  int sequences;
  int pages;
  int adjustments;
  int page_tokens;
  int rows;  // Of logits. No fewer than the sequences.
  int vocab_size;
  int pool_rows = 0;  // 0 without a vision tower.
};

// The work of one step: a flat list of tokens from many sequences, laid out as plan/ports.h describes.
struct Batch {
  struct Position {
    int32_t time;
    int32_t height;
    int32_t width;
  };

  // A `vision` job that runs before the tokens, and where in the pools its results go.
  struct Encoding {
    const VisualPiece* piece;
    int first_row;
    SequenceId owner = 0;
    StepRange steps;
  };

  static constexpr int32_t kTextRow = -1;

  // Keeps the storage, so a batch that is used again stops allocating.
  void Clear();
  // Appends the next tokens of a text whose first `cached` are in the KV cache. `sequence_pages` covers all of them.
  // `visuals`, if the prompt has any, gives the positions; VisualPool::Place has given the rows.
  void AddText(std::span<const int32_t> tokens, int cached, std::span<const int32_t> sequence_pages,
               const VisualPrompt* visuals = nullptr);
  // Asks for the logits of the last token added.
  void AddLogitRow() { logit_rows.push_back(static_cast<int32_t>(token_ids.size()) - 1); }

  std::vector<Encoding> encodings;
  std::vector<int32_t> token_ids;
  std::vector<Position> positions;
  std::vector<int32_t> visual_rows;
  std::vector<ports::SequenceRow> sequences;
  std::vector<int32_t> pages;
  std::vector<int32_t> logit_rows;
  // One for each logit row. With none, the logits themselves are read, unless `samples_later`.
  std::vector<ports::SamplingRow> sampling;
  std::vector<ports::Adjustment> adjustments;
  std::vector<uint32_t> masks;
  bool samples_later = false;  // How to sample depends on the tokens of the batch before, so that is a job of its own.
};

}  // namespace vlmc
