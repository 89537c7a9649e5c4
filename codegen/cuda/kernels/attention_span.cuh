#pragma once

#include "codegen/cuda/kernels/flash.cuh"

namespace vlmc {

struct SpanTile {
  int first_row;
  int last_row;
  int kv_head;
  int key_count;
  const int2* spans;

  int Token(int row) const { return row; }
  int Head(int) const { return kv_head; }
  KeyRange Keys(int row) const {
    const int2 span = spans[row];
    return {span.x, span.y};
  }
  int Page(int index) const { return index; }
};

// `vlm.span_attention`. Where spans are long, blocks that run together take the same head, whose keys and values then
// stay in the L2 cache. Short spans go backwards through the rows, for the reason that row-wise kernels do.
// A launch takes every kParts-th wave of blocks.
template <typename Config, typename Args, typename T>
void SpanAttention(const Args& args, const T* queries, const T* cache, const int2* spans, int rows) {
  constexpr int kRows = Flash<Config>::kRows;
  LetNextStepStart();
  Flash<Config> flash;

  const int tiles = CeilDiv(rows, kRows);
  const int wave = static_cast<int>(gridDim.x);
  for (int item = Config::kPart * wave + Block(); item < tiles * Config::kQueryHeads; item += Config::kParts * wave) {
    const int first_row = (Config::kShortSpans ? tiles - 1 - item / Config::kQueryHeads : item % tiles) * kRows;
    const int head = Config::kShortSpans ? item % Config::kQueryHeads : item / tiles;
    flash.Attend(args, queries, cache, SpanTile{first_row, min(first_row + kRows, rows) - 1, head, rows, spans});
  }
  WaitForEarlierSteps();
}

}  // namespace vlmc
