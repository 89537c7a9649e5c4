#include "codegen/cuda/tiling.h"

#include <gtest/gtest.h>

#include <random>

#include "plan/limits.h"

namespace vlmc {
namespace {

WeightShape Weights(int64_t outputs, int64_t depth, int64_t bits, int64_t groups = 1) {
  if (bits == 16) return {.tiles = CeilDiv(outputs, 16), .depth = depth};
  return {CeilDiv(outputs, 16), depth, bits, 128, groups, 16 * (16 * bits + 3 * groups)};
}

void ExpectLaunchable(const Geometry& geometry) {
  EXPECT_GT(geometry.blocks, 0);
  EXPECT_EQ(geometry.blocks % geometry.cluster, 0);
  EXPECT_LE(geometry.shared_bytes, kMaxSharedBytes);
}

TEST(TilingTest, EveryMatmulHasATileThatFits) {
  std::seed_seq seed = {7};
  std::mt19937 random(seed);
  const auto up_to = [&](int64_t most) { return 1 + static_cast<int64_t>(random() % most >> random() % 10); };
  for (int trial = 0; trial < 3000; ++trial) {
    const WeightShape weights = Weights(up_to(300000), 8 * up_to(5000), 4 << random() % 3, 1 << random() % 4);
    const int64_t rows = up_to(trial % 2 == 0 ? kMatvecRows : 8192);
    SCOPED_TRACE(testing::Message() << rows << " x " << weights.depth << " x " << weights.tiles << " tiles");
    if (FitsMatvec(rows, weights)) ExpectLaunchable(TileMatvec(rows, weights).geometry);
    const MatmulTiling tiling = TileMatmul(rows, weights);
    ExpectLaunchable(tiling.geometry);
    EXPECT_LE(tiling.splits, weights.TileUnits());
    // A split block reuses its ring for the sums, so it cannot go on to a second patch.
    if (tiling.splits > 1) {
      EXPECT_EQ(tiling.geometry.blocks,
                CeilDiv(rows, tiling.rows) * CeilDiv(weights.tiles, tiling.PatchTiles()) * tiling.splits);
    }
  }
}

TEST(TilingTest, EveryMatmulOfExpertsOrFp8HasATileThatFits) {
  for (const int64_t experts : {1, 8, 512}) {
    for (const int64_t tokens : {1, 4, 16, 300, 8192}) {
      for (const int64_t depth : {128, 768, 10240}) {
        for (const bool promotes : {false, true}) {
          const WeightShape weights = {.tiles = 1792,
                                       .depth = depth,
                                       .bits = 8,
                                       .unit_depth = 128,
                                       .unit_bytes = promotes ? 2112 : 2048,
                                       .experts = experts,
                                       .routed = experts > 1,
                                       .fp8 = true,
                                       .fp8_inputs = true,
                                       .promotes = promotes};
          const int64_t rows = tokens * std::min<int64_t>(experts, kMaxExpertsPerToken);
          if (FitsMatvec(tokens, weights)) ExpectLaunchable(TileMatvec(rows, weights).geometry);
          ExpectLaunchable(TileMatmul(rows, weights).geometry);
        }
      }
    }
  }
}

TEST(TilingTest, ANarrowLayerOfFewRowsSplitsItsDepth) { EXPECT_GT(TileMatmul(16, Weights(3584, 18944, 4)).splits, 1); }

TEST(TilingTest, EveryAttentionFits) {
  for (int64_t head_size = 16; head_size <= 256; head_size += 16) {
    for (const int64_t group : {1, 7, 16, 71}) {
      for (const int64_t tokens : {1, 64, 2048}) {
        for (const int64_t bytes : {1, 2}) {
          const AttentionShape shape = {tokens, std::min<int64_t>(tokens, 256), 2 * group, 2, head_size, bytes};
          ExpectLaunchable(TileDecodeAttention(shape, tokens > 64).geometry);
          ExpectLaunchable(TileLongAttention(shape).attend.geometry);
          ExpectLaunchable(TileFlashAttention(shape, 0).geometry);
          EXPECT_GE(TileFlashAttention(shape, 0).slots, 2);
        }
      }
    }
  }
}

}  // namespace
}  // namespace vlmc
