#include "codegen/cuda/weight_layout.h"

#include <algorithm>
#include <cstring>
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

// The source row of each packed row of a block, or -1.
std::vector<int64_t> SourceRows(const ColumnPairs& pairs, int64_t block, int64_t tiles) {
  std::vector<int64_t> rows(tiles * 16, -1);
  for (int64_t pair = 0; pair < tiles * 8; ++pair) {
    if (const auto columns = pairs.AnchorColumns(block * kBlockTiles * 8 + pair)) {
      rows[pair / 8 * 16 + pair % 8] = (*columns)[0];
      rows[pair / 8 * 16 + pair % 8 + 8] = (*columns)[1];
    }
  }
  return rows;
}

void PackDense(const Constant& values, const WeightShape& shape, const std::vector<int64_t>& rows, std::byte* out) {
  const BlockRows source(values, rows, shape.TileUnits() * shape.unit_depth);
  for (int64_t row = 0; row < std::ssize(rows); ++row) {
    const std::byte* from = source.Row(rows[row]);
    std::byte* to = out + row / 16 * shape.TileBytes() + row % 16 * 128;
    for (int64_t chunk = 0; chunk < shape.TileUnits() * 8; ++chunk) {
      std::memcpy(to + chunk / 8 * shape.unit_bytes + (chunk % 8 ^ row % 8) * 16, from + chunk * 16, 16);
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
      const int64_t place = group % shape.unit_groups * 16 + row % 8 * 2 + row % 16 / 8;
      const int64_t stored = depth / source.group_size;
      std::memcpy(unit + scales_start + place * scale_bytes, row_scales + stored * scale_bytes, scale_bytes);
      unit[zeros_start + place] = row_zeros[stored];
    }
  }
}

template <typename PackRows>
PackedWeight InBlocks(const std::string& key, const WeightShape& shape, const ColumnPairs& pairs,
                      const PackRows& pack_rows) {
  return {.key = absl::StrCat("tiles of ", key, ": ", pairs.Key()),
          .bytes = shape.tiles * shape.TileBytes(),
          .block_bytes = kBlockTiles * shape.TileBytes(),
          .pack = [=](int64_t block, std::span<std::byte> out) {
            pack_rows(SourceRows(pairs, block, std::ssize(out) / shape.TileBytes()), out.data());
          }};
}

}  // namespace

absl::StatusOr<GpuWeights> LayOutWeights(mlir::Value weights, const ColumnPairs& pairs, const StepBuilder& steps) {
  WeightShape shape{.tiles = CeilDiv(pairs.end(), 8), .depth = vlm::ColumnsOf(weights)};
  auto dequantize = weights.getDefiningOp<vlm::DequantizeOp>();
  if (!dequantize) {
    const Constant values = steps.ConstantOf(weights);
    if (BytesOf(values.element()) != 2) return Invalid("GPU kernels take weights of 16 bits or fewer");
    const auto pack = [=](const std::vector<int64_t>& rows, std::byte* out) { PackDense(values, shape, rows, out); };
    return GpuWeights{absl::StrCat("DenseUnit<", NameOf(values.element()), ">"), shape,
                      InBlocks(values.key(), shape, pairs, pack)};
  }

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
                    InBlocks(key, shape, pairs, pack)};
}

}  // namespace vlmc
