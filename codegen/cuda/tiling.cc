#include "codegen/cuda/tiling.h"

#include <algorithm>
#include <bit>
#include <cmath>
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
constexpr int64_t kAbsentBytes = 32;  // For the members of shared memory that a configuration leaves out, and padding.

// The experts that `rows` choices are expected to name, were they even.
int64_t MatricesInUse(int64_t rows, const WeightShape& weights) {
  const auto experts = static_cast<double>(weights.experts);
  return std::llround(experts * (1 - std::pow(1 - 1 / experts, static_cast<double>(rows))));
}

// An expert's share of the rows varies, so it is given two standard deviations more than the mean.
int64_t RowPatches(int64_t rows, int64_t width, const WeightShape& weights) {
  if (!weights.routed) return CeilDiv(rows, width);
  const int64_t matrices = MatricesInUse(rows, weights);
  const int64_t mean = CeilDiv(rows, matrices);
  return matrices * CeilDiv(mean + std::llround(2 * std::sqrt(mean)), width);
}

std::optional<MatmulTiling> Complete(MatmulTiling tiling, int64_t rows, const WeightShape& weights) {
  const int64_t accumulators = tiling.rows * tiling.tiles_per_warp * (weights.promotes ? 2 : 1);
  if ((weights.promotes && (tiling.tiles_per_warp > 1 || tiling.rows > 192)) || (weights.routed && tiling.splits > 1)) {
    return std::nullopt;
  }
  const bool light = accumulators <= (weights.routed && weights.unpacks() ? 32 : 64);
  const int64_t table_bytes = kAbsentBytes + (weights.routed ? 2 * (weights.experts + 1) * 4 : 0);
  const int64_t stage_bytes = tiling.rows * weights.unit_depth * weights.InputBytes() +
                              tiling.PatchTiles() * weights.unit_bytes +
                              (weights.promotes ? (tiling.rows + 4) * 4 : 0) + 2 * kBarrierBytes;
  tiling.stages = std::min<int64_t>(12, ((light ? kSmallerHalfBytes : kMaxSharedBytes) - table_bytes) / stage_bytes);
  const int64_t cluster = tiling.peers * tiling.splits;
  const int64_t blocks =
      RowPatches(rows, tiling.rows, weights) * CeilDiv(weights.tiles, tiling.PatchTiles() * tiling.peers) * cluster;
  // Clusters stay inside a GPC of 16 or 18 SMs, so large ones leave some SMs out.
  const int64_t resident = (cluster > 2 ? 120 : kSms) * (light ? 2 : 1);
  if (tiling.stages < 3 || tiling.splits * 2 > weights.TileUnits() + 1 || (tiling.splits > 1 && blocks > resident)) {
    return std::nullopt;
  }
  const int64_t sums_bytes = tiling.splits > 1 ? tiling.rows * tiling.tiles_per_warp * 128 * 4 : 0;
  tiling.geometry = {
      .blocks = std::min(blocks, resident),
      .threads = light ? 320 : 384,
      .shared_bytes =
          std::max(tiling.stages * stage_bytes, sums_bytes + tiling.stages * 2 * kBarrierBytes) + table_bytes,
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
  const auto input_bytes = static_cast<double>(weights.InputBytes());
  const double tensor_cores = tiles * (width + (weights.promotes ? 40 : 12)) / 4 * input_bytes;
  const double unpacking = !weights.unpacks() ? 0 : tiles * (weights.bits == 4 ? 32 : 48);
  const double copying =
      (tiles * static_cast<double>(weights.unit_bytes * 64) / static_cast<double>(weights.unit_depth) +
       width * 64 * input_bytes / static_cast<double>(tiling.peers)) /
      kL2BytesPerCycle;
  const double step = std::max({tensor_cores, unpacking, copying}) + 0.1 * (unpacking + copying);
  const double products = static_cast<double>(weights.depth) / 64 / splits * step + (tiling.peers > 1 ? 300 : 0);
  const double epilogue = 1200 + tiles * width * (tiling.takes_turns ? 4 : 3) + (tiling.splits > 1 ? 1500 : 0);

  const int64_t patches =
      RowPatches(rows, tiling.rows, weights) * RoundUp(CeilDiv(weights.tiles, tiling.PatchTiles()), tiling.peers);
  const auto waves = static_cast<double>(CeilDiv(patches * tiling.splits, kSms));
  const double compute =
      products + epilogue +
      (waves - 1) * (tiling.takes_turns ? std::max(products, (products + epilogue) / 2) : products + epilogue);
  return std::max(compute, static_cast<double>(MatricesInUse(rows, weights) * weights.tiles * weights.TileBytes()) /
                               kMemoryBytesPerCycle) +
         0.1 * compute;
}

int64_t ItemsOfASequence(const AttentionShape& shape) {
  return shape.kv_heads * CeilDiv(shape.query_heads / shape.kv_heads, 16);
}

AttentionTiling TileDecoders(const AttentionShape& shape, int64_t clusters, int64_t splits, int64_t most_slots) {
  constexpr int64_t kWarps = 4;
  const int64_t rows = std::min<int64_t>(shape.query_heads / shape.kv_heads, 16);
  const int64_t merge_bytes = kWarps * rows * (shape.head_size * 4 + splits * 8) + kBarrierBytes;
  const int64_t slot_bytes = kWarps * (shape.head_size * 16 * 2 * shape.element_bytes + kBarrierBytes);
  const int64_t slots = std::clamp<int64_t>((kSmallerHalfBytes - merge_bytes) / slot_bytes, 1, most_slots);
  return {.geometry = {.blocks = clusters * splits,
                       .threads = 32 * kWarps,
                       .shared_bytes = merge_bytes + slots * slot_bytes,
                       .cluster = splits,
                       .blocks_per_sm = 2},
          .slots = slots};
}

}  // namespace

MatvecTiling TileMatvec(int64_t rows, const WeightShape& weights, bool knows_experts) {
  MatvecTiling tiling{.rows = weights.routed ? 1 : static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(rows))),
                      .blocks = weights.routed ? kSms / rows : kSms};
  constexpr int64_t kWarps = 16;
  constexpr int64_t kBytesInFlight = 54 << 10;
  const int64_t tiles = CeilDiv(weights.tiles, tiling.blocks);
  // Fewer teams make longer copies, and more teams need less room for their sums.
  const int64_t outputs = tiles * tiling.rows;
  tiling.teams = outputs <= 8 ? 1 : outputs <= 160 ? 4 : outputs <= 400 ? 8 : 16;

  const int64_t span_bytes = 256 + (weights.bits == 16 ? 0 : RoundUp(8 * weights.unit_groups, 16));
  const int64_t partial_bytes = (tiles + tiling.teams) * kWarps / tiling.teams * 64;
  const int64_t fixed_bytes = kAbsentBytes + tiling.rows * (CeilDiv(weights.depth, 128) * span_bytes + partial_bytes +
                                                            kWarps * (weights.fp8 ? 8 : 4));
  const int64_t stage_bytes = kWarps * weights.unit_bytes + 2 * kBarrierBytes;
  // A block goes to the first SM with room, so overlapping steps end up two blocks to an SM on half of the SMs. A wide
  // layer takes more than half an SM, which spreads it and the steps after it out again: 8% of a 7B int4 step.
  const bool wide = weights.routed ? !knows_experts : tiles >= 4;
  const int64_t budget = wide ? kLargerHalfBytes : kSmallerHalfBytes;
  tiling.stages = std::min(CeilDiv(tiles * weights.TileUnits(), kWarps),
                           std::max<int64_t>(2, (budget - fixed_bytes) / stage_bytes));
  tiling.stages_in_flight = std::min(tiling.stages, std::max<int64_t>(2, kBytesInFlight / stage_bytes));
  const int64_t shared_bytes = std::max(fixed_bytes + tiling.stages * stage_bytes, wide ? budget : kOverAThirdBytes);
  tiling.geometry = {.blocks = tiling.blocks * (weights.routed ? rows : 1),
                     .threads = 32 * (kWarps + 1),
                     .shared_bytes = shared_bytes,
                     .blocks_per_sm = shared_bytes > kMaxSharedBytes - kOverAThirdBytes ? 1 : 2};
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
    const bool doubles = width >= 96 && width <= (weights.unpacks() ? 176 : 208);
    for (int64_t tiles = 1; tiles <= (doubles ? 2 : 1); ++tiles) {
      for (const int64_t splits : {1, 2, 4, 8})
        consider({.rows = width, .tiles_per_warp = tiles, .peers = 1, .splits = splits});
      if (width >= 96) consider({.rows = width, .tiles_per_warp = tiles, .peers = 2, .splits = 1});
    }
    // Unpacking needs both warpgroups to keep the tensor cores busy.
    if (doubles && !weights.unpacks())
      consider({.rows = width, .tiles_per_warp = 2, .takes_turns = true, .peers = 2, .splits = 1});
  }
  return best;
}

AttentionTiling TileDecodeAttention(const AttentionShape& shape, bool mixed) {
  const int64_t items = shape.sequences * ItemsOfASequence(shape);
  int64_t splits = 8;
  while (splits > 1 && (shape.head_size % (8 * splits) != 0 || (items * splits > 2 * kSms && (!mixed || splits > 2)))) {
    splits /= 2;
  }
  return TileDecoders(shape, std::min(items, 2 * kSms / splits), splits, 4);
}

LongAttentionTiling TileLongAttention(const AttentionShape& shape) {
  constexpr int64_t kMergeThreads = 256;
  const int64_t items = ItemsOfASequence(shape);
  const int64_t parts = std::max<int64_t>(1, 2 * kSms / items);
  const int64_t mergers = CeilDiv(shape.sequences * shape.query_heads * shape.head_size * 4, kMergeThreads);
  // Three slots keep an SM under the 32 barriers past which its copies slow down.
  return {.attend = TileDecoders(shape, parts * items, 1, 3),
          .parts = parts,
          .merge = {.blocks = std::min(mergers, 4 * kSms), .threads = kMergeThreads, .shared_bytes = 0},
          .scratch_bytes = (parts + shape.sequences) * RoundUp(shape.query_heads * (shape.head_size + 1) * 4, 8)};
}

AttentionTiling TileFlashAttention(const AttentionShape& shape, int64_t longest) {
  const int64_t tiles = CeilDiv(shape.tokens * shape.query_heads / shape.kv_heads, 64) * shape.kv_heads;
  const bool short_spans = IsShortSpan(longest);
  // Warpgroups share a block's keys and hide each other's waits, as far as their registers allow.
  const bool widens = shape.element_bytes == 1;
  const int64_t size = shape.head_size;
  const int64_t most = short_spans || (widens && size > 208) ? 1 : size <= 80 && !widens ? 4 : size <= 128 ? 3 : 2;
  const auto cost = [&](int64_t count) { return CeilDiv(tiles, count * kSms) * (4 + count); };
  const int64_t warpgroups = std::ranges::min(std::views::iota(int64_t{1}, most + 1), {}, cost);
  // Short spans are bound by latency, which other blocks on the SM hide.
  const int64_t blocks_per_sm = short_spans && size <= 80 ? 4 : 1;
  const auto bytes_with = [&](int64_t stages) {
    const int64_t narrow_stages = widens ? (stages + 1) / 2 + 1 : 0;
    return warpgroups * 64 * RoundUp(size, 16) * 2 + stages * (size * 64 * 2 * 2 + 2 * kBarrierBytes) +
           narrow_stages * (size * 64 * 2 + kBarrierBytes) + kAbsentBytes;
  };
  int64_t stages = short_spans ? 2 : warpgroups == 1 ? 3 : 5;
  while (bytes_with(stages) > kMaxSharedBytes && stages > 2) --stages;
  return {.geometry = {.blocks = kSms * blocks_per_sm,
                       .threads = 128 * warpgroups,
                       .shared_bytes = bytes_with(stages),
                       .blocks_per_sm = blocks_per_sm},
          .slots = stages};
}

int64_t SpanAttentionParts(const AttentionShape& shape, int64_t longest) {
  constexpr int64_t kPairsInAPart = int64_t{1} << 30;  // About 10 ms, by the arithmetic of Qwen's towers.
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

Geometry TileRoundRows(int64_t rows, int64_t columns) {
  const auto threads =
      std::clamp<int64_t>(static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(columns / 32))), 128, 1024);
  return {.blocks = std::min(rows, 2048 / threads * kSms), .threads = threads, .shared_bytes = threads / 32 * 4};
}

Geometry TileRouter(int64_t tokens, int64_t experts) {
  const auto cluster =
      std::min<int64_t>(8, static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(CeilDiv(tokens, 16)))));
  return {.blocks = cluster,
          .threads = 32 * std::min<int64_t>(CeilDiv(tokens, cluster), 32),
          .shared_bytes = (3 * experts + 1) * 4,
          .cluster = cluster};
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
