#pragma once

#include "codegen/cuda/kernels/matmul_operands.cuh"

// How the matmul kernel cuts its output into patches of kRows rows by kTiles tiles, and deals them to its clusters.
namespace vlmc {

struct Patch {
  int first_row;
  int end_row;  // Of the rows that have the patch's weights.
  int first_tile;
  int expert;
  bool is_last;  // Of this block.

  // Among all experts' tiles. One past the edge repeats the last.
  template <int kMatrixTiles>
  int StoredTile(int tile) const {
    return expert * kMatrixTiles + min(first_tile + tile, kMatrixTiles - 1);
  }
};

// Blocks that run together cover a band of rows and a few columns, so what they share comes from the L2 cache.
template <int kRows, int kTiles, typename Config, bool kRouted = Config::kRouting != Routing::kNone>
struct Patches {
  static constexpr int kColumns = CeilDiv(Config::kTiles, kTiles* Config::kPeers);

  // The `index`-th of a band that is `height` patches high.
  static Patch InBand(int index, int first_row, int height, int end_row, int expert, int peer, bool is_last) {
    return {first_row + index % height * kRows, end_row, (index / height * Config::kPeers + peer) * kTiles, expert,
            is_last};
  }

  template <typename Operands>
  void Prepare(const Operands&) {}

  template <typename Visit>
  void ForEach(int rows, int first, int stride, int peer, Visit&& visit) const {
    constexpr int kBand = 2048 / kRows;
    const int height = CeilDiv(rows, kRows);
    for (int patch = first; patch < height * kColumns; patch += stride) {
      const int top = patch / (kBand * kColumns) * kBand;
      visit(InBand(patch % (kBand * kColumns), top * kRows, min(kBand, height - top), rows, 0, peer,
                   patch + stride >= height * kColumns));
    }
  }
};

// Each expert's rows are a band. An expert that no row chose has no patches, so its weights are never read.
template <int kRows, int kTiles, typename Config>
struct Patches<kRows, kTiles, Config, true> {
  using Plain = Patches<kRows, kTiles, Config, false>;
  static constexpr int kExperts = Config::kExperts;
  static_assert(Config::kSplits == 1);

  int first_rows[kExperts + 1];
  int first_patches[kExperts + 1];

  // For the whole block, which then synchronises.
  template <typename Operands>
  void Prepare(const Operands& operands) {
    constexpr int kAtOnce = 8;  // Rows of a thread.
    for (int first = kAtOnce * static_cast<int>(threadIdx.x); first <= operands.rows;
         first += kAtOnce * Config::kThreads) {
      int experts[kAtOnce + 1];
#pragma unroll
      for (int index = 0; index <= kAtOnce; ++index) {
        const int row = first + index - 1;
        experts[index] = row < 0 ? -1 : row < operands.rows ? operands.ExpertOf(row) : kExperts;
      }
#pragma unroll
      for (int index = 0; index < kAtOnce; ++index) {
#pragma unroll 1
        for (int expert = experts[index] + 1; expert <= experts[index + 1]; ++expert)
          first_rows[expert] = first + index;
      }
    }
    __syncthreads();
    if (threadIdx.x >= 32) return;
    PrefixSums(first_patches, [&](int expert) { return HeightOf(expert) * Plain::kColumns; });
  }

  int HeightOf(int expert) const { return CeilDiv(first_rows[expert + 1] - first_rows[expert], kRows); }

  template <typename Visit>
  void ForEach(int, int first, int stride, int peer, Visit&& visit) const {
    // Shuffles tell the compiler that a warp agrees, which lets addresses stay in its uniform registers.
    const auto uniform = [](int value) { return __shfl_sync(kAllLanes, value, 0); };
    const int count = uniform(first_patches[kExperts]);
    for (int patch = first; patch < count; patch += stride) {
      const int expert = uniform(LastStartingBy(patch, kExperts, [&](int each) { return first_patches[each]; }));
      visit(Plain::InBand(patch - first_patches[expert], first_rows[expert], HeightOf(expert), first_rows[expert + 1],
                          expert, peer, patch + stride >= count));
    }
  }
};

}  // namespace vlmc
