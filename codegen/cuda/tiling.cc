#include "codegen/cuda/tiling.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <optional>
#include <ranges>

namespace vlmc {
namespace {

// A kernel shares its SM with the next step, which prefetches meanwhile. An SM has 228 KiB, less 1 KiB for each block.
constexpr int64_t kLargerHalfBytes = 114 << 10;
constexpr int64_t kSmallerHalfBytes = 112 << 10;
constexpr int64_t kOverAThirdBytes = 77 << 10;
constexpr int64_t kBarrierBytes = 8;

std::optional<MatmulTiling> Complete(MatmulTiling tiling, int64_t rows, const WeightShape& weights) {
  const bool light = tiling.rows * tiling.tiles_per_warp <= 64;
  const int64_t stage_bytes =
      tiling.rows * weights.unit_depth * 2 + tiling.PatchTiles() * weights.unit_bytes + 2 * kBarrierBytes;
  tiling.stages = std::min<int64_t>(12, (light ? kSmallerHalfBytes : kMaxSharedBytes) / stage_bytes);
  const int64_t cluster = tiling.peers * tiling.splits;
  const int64_t blocks =
      CeilDiv(rows, tiling.rows) * CeilDiv(weights.tiles, tiling.PatchTiles() * tiling.peers) * cluster;
  // Clusters stay inside a GPC of 16 or 18 SMs, so large ones leave some SMs out.
  const int64_t resident = (cluster > 2 ? 120 : kSms) * (light ? 2 : 1);
  if (tiling.stages < 3 || tiling.splits * 2 > weights.TileUnits() + 1 || (tiling.splits > 1 && blocks > resident)) {
    return std::nullopt;
  }
  const int64_t sums_bytes = tiling.splits > 1 ? tiling.rows * tiling.tiles_per_warp * 128 * 4 : 0;
  tiling.geometry = {
      .blocks = std::min(blocks, resident),
      .threads = light ? 320 : 384,
      .shared_bytes = std::max(tiling.stages * stage_bytes, sums_bytes + tiling.stages * 2 * kBarrierBytes),
      .cluster = cluster,
      .blocks_per_sm = light ? 2 : 1};
  return tiling;
}

// In cycles of an SM.
double MatmulCost(const MatmulTiling& tiling, int64_t rows, const WeightShape& weights) {
  constexpr double kL2BytesPerCycle = 36;
  constexpr double kMemoryBytesPerCycle = 1750;
  const auto tiles = static_cast<double>(tiling.PatchTiles());
  const auto width = static_cast<double>(tiling.rows);
  const auto splits = static_cast<double>(tiling.splits);
  // For 64 inputs of depth.
  const double tensor_cores = tiles * (width + 12) / 2;
  const double unpacking = weights.bits == 16 ? 0 : tiles * (weights.bits == 4 ? 32 : 48);
  const double copying =
      (tiles * static_cast<double>(weights.unit_bytes * 64) / static_cast<double>(weights.unit_depth) +
       width * 128 / static_cast<double>(tiling.peers)) /
      kL2BytesPerCycle;
  const double step = std::max({tensor_cores, unpacking, copying}) + 0.1 * (unpacking + copying);
  const double products = static_cast<double>(weights.depth) / 64 / splits * step + (tiling.peers > 1 ? 300 : 0);
  const double epilogue = 1200 + tiles * width * (tiling.takes_turns ? 4 : 3) + (tiling.splits > 1 ? 1500 : 0);

  const int64_t patches =
      CeilDiv(rows, tiling.rows) * RoundUp(CeilDiv(weights.tiles, tiling.PatchTiles()), tiling.peers);
  const auto waves = static_cast<double>(CeilDiv(patches * tiling.splits, kSms));
  const double compute =
      products + epilogue +
      (waves - 1) * (tiling.takes_turns ? std::max(products, (products + epilogue) / 2) : products + epilogue);
  return std::max(compute, static_cast<double>(weights.tiles * weights.TileBytes()) / kMemoryBytesPerCycle) +
         0.1 * compute;
}

}  // namespace

MatvecTiling TileMatvec(int64_t rows, const WeightShape& weights) {
  MatvecTiling tiling{.rows = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(rows)))};
  constexpr int64_t kWarps = 16;
  constexpr int64_t kBytesInFlight = 54 << 10;
  const int64_t tiles = CeilDiv(weights.tiles, kSms);
  // Fewer teams make longer copies, and more teams need less room for their sums.
  const int64_t outputs = tiles * tiling.rows;
  tiling.teams = outputs <= 8 ? 1 : outputs <= 160 ? 4 : outputs <= 400 ? 8 : 16;

  const int64_t span_bytes = 256 + (weights.bits == 16 ? 0 : RoundUp(8 * weights.unit_groups, 16));
  const int64_t partial_bytes = (tiles + tiling.teams) * kWarps / tiling.teams * 64;
  const int64_t fixed_bytes = tiling.rows * (CeilDiv(weights.depth, 128) * span_bytes + partial_bytes + kWarps * 4);
  const int64_t stage_bytes = kWarps * weights.unit_bytes + 2 * kBarrierBytes;
  // A block goes to the first SM with room, so overlapping steps end up two blocks to an SM on half of the SMs. A wide
  // layer takes more than half an SM, which spreads it and the steps after it out again: 8% of a 7B int4 step.
  const bool wide = tiles >= 4;
  const int64_t budget = wide ? kLargerHalfBytes : kSmallerHalfBytes;
  tiling.stages = std::min(CeilDiv(tiles * weights.TileUnits(), kWarps),
                           std::max<int64_t>(2, (budget - fixed_bytes) / stage_bytes));
  tiling.stages_in_flight = std::min(tiling.stages, std::max<int64_t>(2, kBytesInFlight / stage_bytes));
  tiling.geometry = {
      .blocks = kSms,
      .threads = 32 * (kWarps + 1),
      .shared_bytes = std::max(fixed_bytes + tiling.stages * stage_bytes, wide ? budget : kOverAThirdBytes),
      .blocks_per_sm = 2};
  return tiling;
}

MatmulTiling TileMatmul(int64_t rows, const WeightShape& weights) {
  MatmulTiling best{};
  double least = std::numeric_limits<double>::infinity();
  const auto consider = [&](const MatmulTiling& choice) {
    const std::optional<MatmulTiling> tiling = Complete(choice, rows, weights);
    if (!tiling || MatmulCost(*tiling, rows, weights) >= least) return;
    best = *tiling;
    least = MatmulCost(best, rows, weights);
  };
  for (const int64_t width : {16, 32, 64, 96, 128, 160, 176, 192, 208, 224, 256}) {
    // Two tiles a warp halve the activations' traffic, as far as registers allow.
    const bool doubles = width >= 96 && width <= (weights.bits == 16 ? 208 : 176);
    for (int64_t tiles = 1; tiles <= (doubles ? 2 : 1); ++tiles) {
      for (const int64_t splits : {1, 2, 4, 8})
        consider({.rows = width, .tiles_per_warp = tiles, .peers = 1, .splits = splits});
      if (width >= 96) consider({.rows = width, .tiles_per_warp = tiles, .peers = 2, .splits = 1});
    }
    // Unpacking needs both warpgroups to keep the tensor cores busy.
    if (doubles && weights.bits == 16)
      consider({.rows = width, .tiles_per_warp = 2, .takes_turns = true, .peers = 2, .splits = 1});
  }
  return best;
}

AttentionTiling TileDecodeAttention(const AttentionShape& shape, bool mixed) {
  const int64_t group = shape.query_heads / shape.kv_heads;
  const int64_t items = shape.sequences * shape.kv_heads * CeilDiv(group, 16);
  int64_t splits = 8;
  while (splits > 1 && (shape.head_size % (8 * splits) != 0 || (items * splits > 2 * kSms && (!mixed || splits > 2)))) {
    splits /= 2;
  }
  const int64_t warps = 4;
  const int64_t merge_bytes = warps * std::min<int64_t>(group, 16) * (shape.head_size * 4 + splits * 8) + kBarrierBytes;
  const int64_t slot_bytes = warps * (shape.head_size * 16 * 2 * 2 + kBarrierBytes);
  const int64_t slots = std::clamp<int64_t>((kSmallerHalfBytes - merge_bytes) / slot_bytes, 1, 4);
  return {.geometry = {.blocks = std::min(items, 2 * kSms / splits) * splits,
                       .threads = 32 * warps,
                       .shared_bytes = merge_bytes + slots * slot_bytes,
                       .cluster = splits,
                       .blocks_per_sm = 2},
          .slots = slots};
}

AttentionTiling TileFlashAttention(const AttentionShape& shape, int64_t longest) {
  const int64_t tiles = CeilDiv(shape.tokens * shape.query_heads / shape.kv_heads, 64) * shape.kv_heads;
  const bool short_spans = IsShortSpan(longest);
  // Warpgroups share a block's keys and hide each other's waits, as far as their registers allow.
  const int64_t most = short_spans ? 1 : shape.head_size <= 80 ? 4 : shape.head_size <= 128 ? 3 : 2;
  const auto cost = [&](int64_t count) { return CeilDiv(tiles, count * kSms) * (4 + count); };
  int64_t warpgroups = std::ranges::min(std::views::iota(int64_t{1}, most + 1), {}, cost);
  const int64_t stage_bytes = shape.head_size * 64 * 2 * 2 + 2 * kBarrierBytes;
  int64_t most_stages = short_spans ? 2 : warpgroups == 1 ? 3 : 5;
  // Short spans are bound by latency, which other blocks on the SM hide.
  int64_t blocks_per_sm = short_spans && shape.head_size <= 80 ? 4 : 1;
  const int64_t query_bytes = warpgroups * 64 * RoundUp(shape.head_size, 16) * 2;
  const int64_t stages = std::min(most_stages, (kMaxSharedBytes - query_bytes) / stage_bytes);
  return {.geometry = {.blocks = kSms * blocks_per_sm,
                       .threads = 128 * warpgroups,
                       .shared_bytes = query_bytes + stages * stage_bytes,
                       .blocks_per_sm = blocks_per_sm},
          .slots = stages};
}

int64_t SpanAttentionParts(const AttentionShape& shape, int64_t longest) {
  constexpr int64_t kPairsInAPart = int64_t{1} << 30;  // 10 ms at Qwen's widths.
  constexpr int64_t kMostParts = 16;                   // Each is a kernel to compile.
  return std::min(CeilDiv(shape.tokens * (longest == 0 ? shape.tokens : longest), kPairsInAPart), kMostParts);
}

RowwiseTiling TileRowwise(int64_t rows, int64_t pairs, int64_t norm_pairs) {
  const int64_t group_pairs = norm_pairs != 0 ? norm_pairs : kRowwisePairs;
  const int64_t threads = group_pairs <= 640 && rows >= 1024 ? 128 : 256;
  const int64_t team_threads = group_pairs <= 128 ? 32 : threads;
  const int64_t blocks = CeilDiv(rows * CeilDiv(pairs, group_pairs), threads / team_threads);
  return {.geometry = {.blocks = std::min(blocks, 2048 / threads * kSms),
                       .threads = threads,
                       .shared_bytes = threads / 32 * 4},
          .group_pairs = group_pairs,
          .team_threads = team_threads};
}

Geometry TileSampler(int64_t rows, int64_t vocabulary) {
  constexpr int64_t kCluster = 8;
  constexpr int64_t kScratchBytes = 6 << 10;
  return {.blocks = rows * kCluster,
          .threads = 512,
          .shared_bytes = CeilDiv(vocabulary, kCluster) * 4 + kScratchBytes,
          .cluster = kCluster,
          .blocks_per_sm = 2};
}

}  // namespace vlmc
