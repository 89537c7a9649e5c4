#include "codegen/cuda/weight_layout.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <numeric>

#include "absl/strings/str_format.h"
#include "support/math.h"
#include "support/status.h"

namespace vlmc {
namespace {

constexpr int64_t kBlockTiles = 8;

// The source rows of one block of tiles, padded with zeros to whole units.
class BlockRows {
 public:
  BlockRows(const Constant& constant, const std::vector<int64_t>& rows, int64_t least_columns)
      : stride_(std::max(constant.columns(), least_columns) * BytesOf(constant.element())), rows_(rows) {
    std::erase(rows_, -1);
    std::ranges::sort(rows_);
    rows_.erase(std::ranges::unique(rows_).begin(), rows_.end());
    bytes_.resize((rows_.size() + 1) * stride_);
    const int64_t row_bytes = constant.row_bytes();
    for (size_t first = 0, end = 1; first < rows_.size(); first = end++) {
      while (end < rows_.size() && rows_[end] == rows_[end - 1] + 1) ++end;
      constant.ReadRows(rows_[first], static_cast<int64_t>(end - first), std::span(bytes_).subspan(first * row_bytes));
    }
    // Spread out from the back, so that no row is overwritten before it moves.
    for (int64_t row = std::ssize(rows_) - 1; row >= 0 && stride_ != row_bytes; --row) {
      std::memmove(&bytes_[row * stride_], &bytes_[row * row_bytes], row_bytes);
      std::memset(&bytes_[row * stride_ + row_bytes], 0, stride_ - row_bytes);
    }
  }

  // Row -1 is all zeros.
  const std::byte* Row(int64_t row) const {
    const auto place = row < 0 ? rows_.end() : std::ranges::lower_bound(rows_, row);
    return &bytes_[(place - rows_.begin()) * stride_];
  }

 private:
  int64_t stride_;
  std::vector<int64_t> rows_;
  std::vector<std::byte> bytes_;
};

// Where a matrix's rows go, or those of each matrix in a stack.
struct RowOrder {
  ColumnPairs pairs;
  WeightShape shape;
  int64_t matrix_rows;

  // The source row of each packed row of a block, or -1.
  std::vector<int64_t> SourceRows(int64_t block, int64_t tiles) const {
    std::vector<int64_t> rows(tiles * 16, -1);
    for (int64_t pair = 0; pair < tiles * 8; ++pair) {
      const auto [matrix, own_pair] = std::div(block * kBlockTiles * 8 + pair, shape.tiles * 8);
      if (const auto columns = pairs.AnchorColumns(own_pair)) {
        rows[pair / 8 * 16 + pair % 8] = matrix * matrix_rows + (*columns)[0];
        rows[pair / 8 * 16 + pair % 8 + 8] = matrix * matrix_rows + (*columns)[1];
      }
    }
    return rows;
  }

  // `pack_rows(source rows, out)` writes `tile_bytes` for each 16 rows.
  template <typename PackRows>
  PackedWeight InBlocks(const std::string& key, int64_t tile_bytes, const PackRows& pack_rows) const {
    return {.key = absl::StrCat("tiles of ", key, ": ", pairs.Key()),
            .bytes = shape.experts * shape.tiles * tile_bytes,
            .block_bytes = kBlockTiles * tile_bytes,
            .pack = [order = *this, tile_bytes, pack_rows](int64_t block, std::span<std::byte> out) {
              pack_rows(order.SourceRows(block, std::ssize(out) / tile_bytes), out.data());
            }};
  }
};

// The place of a tile's row among values that are stored pair by pair.
int64_t PairPlace(int64_t row) { return row % 8 * 2 + row % 16 / 8; }

// Units of swizzled rows of 128 bytes. `for_lanes` puts each 16 bytes in the order 0, 1, 8, 9, 2, 3, 10, 11 and so on.
void PackSwizzled(const Constant& values, const WeightShape& shape, bool for_lanes, const std::vector<int64_t>& rows,
                  std::byte* out) {
  const BlockRows source(values, rows, shape.TileUnits() * shape.unit_depth);
  for (int64_t row = 0; row < std::ssize(rows); ++row) {
    const std::byte* from = source.Row(rows[row]);
    std::byte* start = out + row / 16 * shape.TileBytes() + row % 16 * 128;
    for (int64_t chunk = 0; chunk < shape.TileUnits() * 8; ++chunk, from += 16) {
      std::byte* to = start + chunk / 8 * shape.unit_bytes + (chunk % 8 ^ row % 8) * 16;
      if (for_lanes) {
        for (int64_t two = 0; two < 8; ++two) std::memcpy(to + two % 4 * 4 + two / 4 * 2, from + two * 2, 2);
      } else {
        std::memcpy(to, from, 16);
      }
    }
  }
}

// Writes the scales of rows `rows` as f32, pair by pair: of each tile, `count` runs that are `stride` bytes apart.
void PackFp8Scales(const Constant& scales, int64_t count, int64_t runs_in_a_group, int64_t stride,
                   const std::vector<int64_t>& rows, std::byte* out) {
  const BlockRows source(scales, rows, 0);
  std::vector<float> floats(scales.columns());
  for (int64_t row = 0; row < std::ssize(rows); ++row) {
    ConvertFloats(scales.element(), std::span(source.Row(rows[row]), scales.row_bytes()), Element::kF32,
                  std::as_writable_bytes(std::span(floats)));
    for (int64_t run = 0; run < count; ++run) {
      std::memcpy(out + (row / 16 * count + run) * stride + PairPlace(row) * sizeof(float),
                  &floats[run / runs_in_a_group], sizeof(float));
    }
  }
}

struct QuantizedSource {
  Constant values;
  Constant scales;
  Constant zeros;
  int64_t group_size;
};

// Inputs 2t, 2t + 8, 2t + 1 and 2t + 9 of a step, as the bytes of a word.
uint32_t LaneWord(const std::byte* step, int64_t t) {
  uint16_t low = 0;
  uint16_t high = 0;
  std::memcpy(&low, step + 2 * t, sizeof low);
  std::memcpy(&high, step + 2 * t + 8, sizeof high);
  const auto spread = [](uint32_t two) { return (two | two << 8) & 0x00FF00FF; };
  return spread(low) | spread(high) << 8;
}

// Writes the words of lanes 4g to 4g + 3, from a unit's inputs in rows g and g + 8.
template <int kBits>
void PackLanes(const std::byte* first, const std::byte* second, std::byte* lanes) {
  for (int64_t t = 0; t < 4; ++t) {
    std::array<uint32_t, size_t{2} * kBits> words{};
    for (int64_t step = 0; step < 8; ++step) {
      const uint32_t upper = LaneWord(first + 16 * step, t);
      const uint32_t lower = LaneWord(second + 16 * step, t);
      if constexpr (kBits == 4) {
        words[step] = upper | lower << 4;
      } else {
        words[2 * step] = upper;
        words[2 * step + 1] = lower;
      }
    }
    for (int64_t part = 0; part < kBits / 2; ++part) std::memcpy(lanes + (part * 32 + t) * 16, &words[4 * part], 16);
  }
}

void PackQuantized(const QuantizedSource& source, const WeightShape& shape, const std::vector<int64_t>& rows,
                   std::byte* out) {
  const BlockRows values(source.values, rows, shape.TileUnits() * shape.unit_depth);
  const BlockRows scales(source.scales, rows, 0);
  const BlockRows zeros(source.zeros, rows, 0);
  const int64_t scale_bytes = BytesOf(source.scales.element());
  const int64_t scales_start = 16 * shape.unit_depth * shape.bits / 8;
  const int64_t zeros_start = scales_start + shape.unit_groups * 16 * scale_bytes;
  for (int64_t row = 0; row < std::ssize(rows); ++row) {
    std::byte* tile = out + row / 16 * shape.TileBytes();
    if (row % 16 < 8) {
      const std::byte* first = values.Row(rows[row]);
      const std::byte* second = values.Row(rows[row + 8]);
      for (int64_t unit = 0; unit < shape.TileUnits(); ++unit) {
        (shape.bits == 4 ? PackLanes<4> : PackLanes<8>)(first + unit * shape.unit_depth,
                                                        second + unit * shape.unit_depth,
                                                        tile + unit * shape.unit_bytes + row % 8 * 64);
      }
    }
    const std::byte* row_scales = scales.Row(rows[row]);
    const std::byte* row_zeros = zeros.Row(rows[row]);
    for (int64_t group = 0, depth = 0; depth < shape.depth; ++group, depth += shape.unit_depth / shape.unit_groups) {
      std::byte* unit = tile + group / shape.unit_groups * shape.unit_bytes;
      const int64_t place = group % shape.unit_groups * 16 + PairPlace(row);
      const int64_t stored = depth / source.group_size;
      std::memcpy(unit + scales_start + place * scale_bytes, row_scales + stored * scale_bytes, scale_bytes);
      unit[zeros_start + place] = row_zeros[stored];
    }
  }
}

RowOrder OrderOf(mlir::Value weights, int64_t stacked, const ColumnPairs& pairs) {
  return {pairs,
          {.tiles = CeilDiv(pairs.end(), 8), .depth = vlm::ColumnsOf(weights), .experts = stacked},
          vlm::RowBoundOf(weights) / stacked};
}

absl::StatusOr<GpuWeights> LayOutDense(const Constant& values, const RowOrder& order) {
  if (BytesOf(values.element()) != 2) return Invalid("GPU kernels take weights of 16 bits or fewer");
  const auto pack = std::bind_front(PackSwizzled, values, order.shape, false);
  return GpuWeights{absl::StrCat("DenseUnit<", NameOf(values.element()), ">"), order.shape,
                    order.InBlocks(values.key(), order.shape.TileBytes(), pack)};
}

absl::StatusOr<GpuWeights> LayOutFp8(vlm::DequantizeOp dequantize, bool fp8_inputs, RowOrder order,
                                     const StepBuilder& steps) {
  constexpr int64_t kValueBytes = 2048;
  constexpr int64_t kScaleBytes = 16 * sizeof(float);
  const Constant values = steps.ConstantOf(dequantize.getValues());
  const Constant scales = steps.ConstantOf(dequantize.getScales());
  const auto group_size = static_cast<int64_t>(dequantize.getGroupSize());
  const bool scaled = scales.columns() > 1;
  if (scaled && group_size % 128 != 0) {
    return Invalid("GPU kernels take FP8 weights in groups that are multiples of 128, and this has ", group_size);
  }
  WeightShape& shape = order.shape;
  shape.bits = 8;
  shape.unit_depth = 128;
  shape.unit_bytes = kValueBytes + (scaled ? kScaleBytes : 0);
  shape.fp8 = true;
  shape.fp8_inputs = fp8_inputs;
  shape.promotes = scaled && fp8_inputs;
  const auto pack = [=](const std::vector<int64_t>& rows, std::byte* out) {
    PackSwizzled(values, shape, !fp8_inputs, rows, out);
    if (scaled) PackFp8Scales(scales, shape.TileUnits(), group_size / 128, shape.unit_bytes, rows, out + kValueBytes);
  };
  const std::string unit = absl::StrFormat("Fp8Unit<%v, %v>", scaled, fp8_inputs);
  GpuWeights weights{unit, shape,
                     order.InBlocks(absl::StrCat(unit, " ", values.key(), " ", scales.key()), shape.TileBytes(), pack)};
  if (!scaled) {
    weights.pair_scales =
        order.InBlocks(scales.key(), kScaleBytes, std::bind_front(PackFp8Scales, scales, 1, 1, kScaleBytes));
  }
  return weights;
}

absl::StatusOr<GpuWeights> LayOutIntegers(vlm::DequantizeOp dequantize, RowOrder order, const StepBuilder& steps) {
  WeightShape& shape = order.shape;
  const QuantizedSource source = {steps.ConstantOf(dequantize.getValues()), steps.ConstantOf(dequantize.getScales()),
                                  steps.ConstantOf(dequantize.getZeros()),
                                  static_cast<int64_t>(dequantize.getGroupSize())};
  shape.bits = source.values.element() == Element::kU4 ? 4 : 8;
  shape.unit_depth = 128;
  // A longer group repeats its scale in each unit.
  const int64_t group =
      source.group_size >= shape.depth ? shape.unit_depth : std::gcd(source.group_size, shape.unit_depth);
  if (group < 16) {
    return Invalid("GPU kernels take quantization groups in multiples of 16, and this has ", source.group_size);
  }
  shape.unit_groups = shape.unit_depth / group;
  shape.unit_bytes =
      16 * (shape.unit_depth * shape.bits / 8 + shape.unit_groups * (BytesOf(source.scales.element()) + 1));
  const auto pack = [=](const std::vector<int64_t>& rows, std::byte* out) { PackQuantized(source, shape, rows, out); };
  const std::string_view scale = source.scales.element() == Element::kF32 ? "float" : NameOf(source.scales.element());
  const std::string key = absl::StrCat(source.values.key(), " ", source.scales.key(), " ", source.zeros.key());
  return GpuWeights{absl::StrFormat("QuantizedUnit<%d, %d, %s>", shape.bits, group, scale), shape,
                    order.InBlocks(key, shape.TileBytes(), pack)};
}

}  // namespace

absl::StatusOr<GpuWeights> LayOutWeights(vlm::MatmulOp matmul, const ColumnPairs& pairs, const StepBuilder& steps) {
  const RowOrder order = OrderOf(matmul.getWeights(), matmul.getStacked(), pairs);
  auto dequantize = matmul.getWeights().getDefiningOp<vlm::DequantizeOp>();
  if (!dequantize) return LayOutDense(steps.ConstantOf(matmul.getWeights()), order);
  if (vlm::IsFp8(dequantize.getValues())) return LayOutFp8(dequantize, vlm::TakesFp8(matmul), order, steps);
  return LayOutIntegers(dequantize, order, steps);
}

absl::StatusOr<GpuWeights> LayOutTable(mlir::Value table, const StepBuilder& steps) {
  return LayOutDense(steps.ConstantOf(table), OrderOf(table, 1, PlainPairs(vlm::RowBoundOf(table))));
}

}  // namespace vlmc
