#pragma once

#include "codegen/cuda/kernels/flash.cuh"

namespace vlmc {

// The rows of a sequence's KV head are (token, query head) pairs, so its query heads share each page that is loaded.
template <typename Config>
struct CausalTile {
  static constexpr int kGroup = Config::kQueryHeads / Config::Cache::kHeads;

  int first_row;
  int last_row;
  int kv_head;
  int key_count;
  int first_token;
  int first_position;
  const int* pages;

  int Token(int row) const { return first_token + row / kGroup; }
  int Head(int row) const { return kv_head * kGroup + row % kGroup; }
  KeyRange Keys(int row) const { return KeyRange::Of<Config::kWindow>(first_position + row / kGroup); }
  int Page(int index) const { return pages[index]; }
};

// Causal attention for the sequences that have several tokens in the job.
template <typename Config, typename Args, typename T, typename Stored>
void PrefillAttention(const Args& args, const T* queries, const Stored* layer, const ports::SequenceRow* sequences,
                      const int* pages, int count) {
  using Cache = typename Config::Cache;
  constexpr int kGroup = CausalTile<Config>::kGroup;
  constexpr int kRows = Flash<Config>::kRows;
  LetNextStepStart();
  Flash<Config> flash;
  // Numbering each sequence's row tiles from here leaves some numbers unused, but needs no prefix sum.
  const auto first_tile_of = [&](int index) { return sequences[index].first_token * kGroup / kRows + index; };

  const int items =
      (first_tile_of(count - 1) + CeilDiv(sequences[count - 1].token_count * kGroup, kRows)) * Cache::kHeads;

  // Late tiles see the most keys. They go first, and every other round runs backwards, which evens out the blocks.
  const int blocks = static_cast<int>(gridDim.x);
  for (int round = 0; round * blocks < items; ++round) {
    const int item = items - 1 - round * blocks - (round % 2 == 0 ? Block() : blocks - 1 - Block());
    if (item < 0) continue;
    const int tile = item / Cache::kHeads;
    const int index = LastStartingBy(tile, count, first_tile_of);
    const ports::SequenceRow sequence = sequences[index];
    const int first_row = (tile - first_tile_of(index)) * kRows;
    if (sequence.token_count == 1 || first_row >= sequence.token_count * kGroup) continue;
    flash.Attend(args, queries, layer,
                 CausalTile<Config>{.first_row = first_row,
                                    .last_row = min(first_row + kRows, sequence.token_count * kGroup) - 1,
                                    .kv_head = item % Cache::kHeads,
                                    .key_count = sequence.context_length,
                                    .first_token = sequence.first_token,
                                    .first_position = sequence.context_length - sequence.token_count,
                                    .pages = pages + sequence.first_page});
  }
  WaitForEarlierSteps();
}

}  // namespace vlmc
