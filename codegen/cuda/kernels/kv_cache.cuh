#pragma once

#include "codegen/cuda/kernels/numbers.cuh"

namespace vlmc {

// One layer of a page is [keys, values][head][token / 8][column / 8][token % 8][column % 8]. Such 8 x 8 blocks are
// what `ldmatrix` and `wgmma` read, either way round and at any head size, and a page's first tokens are contiguous.
// In FP8 a block is 8 x 16, and its columns are in the order that lanes need: 0, 1, 8, 9, 2, 3, 10, 11 and so on.
template <typename T, int kHeadCount, int kSize, i64 kPageElements>
struct KvCache {
  using Element = T;
  static constexpr bool kFp8 = kSame<T, fp8>;
  using Operand = Either<kFp8, f16, T>;  // What tensor cores are given.
  static constexpr int kHeads = kHeadCount;
  static constexpr int kHeadSize = kSize;
  static constexpr int kPageTokens = 64;
  static_assert(kHeadSize % (kFp8 ? 16 : 8) == 0);

  // A head's tokens in a page; `layer` points into page 0, and plane 0 holds keys.
  template <typename Pointer>
  static Pointer Tokens(Pointer layer, int page, int plane, int head) {
    return layer + page * kPageElements + (plane * kHeads + head) * kPageTokens * kHeadSize;
  }

  static int Offset(int token, int column) {
    if constexpr (kFp8) {
      const int place = column % 8 / 2 * 4 + column % 16 / 8 * 2 + column % 2;
      return token / 8 * 8 * kHeadSize + column / 16 * 128 + token % 8 * 16 + place;
    } else {
      return token / 8 * 8 * kHeadSize + column / 8 * 64 + token % 8 * 8 + column % 8;
    }
  }

  // `column` counts across all heads.
  static T* At(T* layer, u32 slot, int plane, u32 column) {
    const u32 head = plane * kHeads + column / kHeadSize;
    const u32 in_page = head * kPageTokens * kHeadSize + Offset(slot % kPageTokens, column % kHeadSize);
    return InRow<kPageElements>(layer, slot / kPageTokens) + in_page;
  }
};

}  // namespace vlmc
