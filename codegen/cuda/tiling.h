#pragma once

#include <cstdint>

#include "support/math.h"

// How each kernel template is configured for a problem on sm_90. All of it is pure arithmetic.
namespace vlmc {

inline constexpr int64_t kSms = 132;
inline constexpr int64_t kMaxSharedBytes = 227 << 10;
// The inputs that the matvec kernel can stage.
inline constexpr int64_t kMatvecRows = 4;
inline constexpr int64_t kMatvecElements = 40960;

struct Geometry {
  int64_t blocks;
  int64_t threads;
  int64_t shared_bytes;
  int64_t cluster = 1;
  int64_t blocks_per_sm = 1;  // What the kernel's registers must allow.
};

// Packed weights, 16-bit by default; see codegen/cuda/kernels/weights.cuh.
struct WeightShape {
  int64_t tiles;
  int64_t depth;
  int64_t bits = 16;
  int64_t unit_depth = 64;
  int64_t unit_groups = 1;
  int64_t unit_bytes = 2048;
  int64_t experts = 1;
  bool routed = false;
  bool fp8 = false;
  bool fp8_inputs = false;
  bool promotes = false;  // Sums of FP8 products move to f32 after each unit, which takes twice the registers.

  bool unpacks() const { return bits != 16 && !fp8_inputs; }
  int64_t InputBytes() const { return fp8_inputs ? 1 : 2; }

  int64_t TileUnits() const { return CeilDiv(depth, unit_depth); }
  int64_t TileBytes() const { return TileUnits() * unit_bytes; }
};

struct MatvecTiling {
  Geometry geometry;
  int64_t rows;
  int64_t blocks;  // That share a matrix.
  int64_t teams;
  int64_t stages;
  int64_t stages_in_flight;
};
inline bool FitsMatvec(int64_t tokens, const WeightShape& weights) {
  return tokens <= kMatvecRows && tokens * weights.depth <= kMatvecElements;
}
// `knows_experts` is for one that can prefetch its experts while the matmul before it runs.
MatvecTiling TileMatvec(int64_t rows, const WeightShape& weights, bool knows_experts = false);

struct MatmulTiling {
  Geometry geometry;
  int64_t rows;
  int64_t tiles_per_warp;
  bool takes_turns;
  int64_t peers;
  int64_t splits;
  int64_t stages;

  int64_t PatchTiles() const { return (takes_turns ? 4 : 8) * tiles_per_warp; }
};
MatmulTiling TileMatmul(int64_t rows, const WeightShape& weights);

struct AttentionShape {
  int64_t tokens;
  int64_t sequences;
  int64_t query_heads;
  int64_t kv_heads;
  int64_t head_size;
  int64_t element_bytes = 2;  // Of the cache.
};

struct AttentionTiling {
  Geometry geometry;
  int64_t slots;
};
// `mixed` is for jobs that also prefill, where few of the sequences may be decoding.
AttentionTiling TileDecodeAttention(const AttentionShape& shape, bool mixed);
// Past so many keys of one sequence, a cluster for each KV head no longer keeps memory busy.
inline constexpr int64_t kShortContext = 8192;
struct LongAttentionTiling {
  AttentionTiling attend;
  int64_t parts;
  Geometry merge;
  int64_t scratch_bytes;
};
LongAttentionTiling TileLongAttention(const AttentionShape& shape);
// `longest` is the most keys that a query sees, or 0 if that has no limit.
inline bool IsShortSpan(int64_t longest) { return longest != 0 && longest <= 128; }
AttentionTiling TileFlashAttention(const AttentionShape& shape, int64_t longest);
// A tower pauses only between launches, and attention over a large image would take too long as one.
int64_t SpanAttentionParts(const AttentionShape& shape, int64_t longest);

struct RowwiseTiling {
  Geometry geometry;
  int64_t group_pairs;
  int64_t team_threads;
};
// The pairs in a group where no norm decides it.
inline constexpr int64_t kRowwisePairs = 64;
RowwiseTiling TileRowwise(int64_t rows, int64_t pairs, int64_t norm_pairs);

// A block for each row.
Geometry TileRoundRows(int64_t rows, int64_t columns);

Geometry TileRouter(int64_t tokens, int64_t experts);

Geometry TileSampler(int64_t rows, int64_t vocabulary);

}  // namespace vlmc
