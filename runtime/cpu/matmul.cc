#include "runtime/cpu/matmul.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "runtime/cpu/matmul_tile.h"
#include "support/strided_copy.h"

namespace vlmc::cpu {
namespace {

// A task multiplies this many tiles by each of its panels, so that the panel comes from memory once for all of them.
constexpr int64_t kTaskTiles = 16;
// Several tasks a thread even out their speeds; each task restarts the stream of weights.
constexpr int64_t kTasksPerThread = 8;
constexpr int64_t kLeastTaskBytes = 32 << 10;

TileInput FormatFor(const Matmul& matmul) {
  if (matmul.rounding == Rounding::kInt8) return TileInput::kInt8;
  const bool both_bf16 = matmul.rounding == Rounding::kBf16 && matmul.weight.layout.type == Type::kBf16;
  return both_bf16 && HasBf16Products() ? TileInput::kBf16 : TileInput::kF32;
}

// The row with each group padded to whole slices.
std::span<const float> Pad(const WeightLayout& layout, std::span<const float> row, std::vector<float>& storage) {
  if (layout.Slices() * kSliceColumns == layout.columns) return row;
  storage.assign(layout.Slices() * kSliceColumns, 0);
  for (int64_t group = 0; group < layout.Groups(); ++group) {
    std::ranges::copy(row.subspan(group * layout.group_size, layout.GroupColumns(group)),
                      &storage[group * layout.GroupSlices(0) * kSliceColumns]);
  }
  return storage;
}

template <Type kType>
void InterleaveRow(const void* row, int64_t slices, int64_t index, int64_t rows, std::byte* tile) {
  constexpr int64_t kBytes = kSliceColumns * BytesOf(kType);
  for (int64_t slice = 0; slice < slices; ++slice) {
    std::memcpy(tile + (slice * rows + index) * kBytes, static_cast<const std::byte*>(row) + slice * kBytes, kBytes);
  }
}

std::byte* TileInputAt(const Matmul& matmul, int64_t first_row) {
  return matmul.scratch + first_row * matmul.weight.layout.ScratchRowBytes();
}

// Rounds a tile's rows and arranges them as `format` says.
void PrepareTile(const Matmul& matmul, TileInput format, int64_t begin, int64_t end) {
  thread_local std::vector<float> widened;
  thread_local std::vector<float> padded;
  thread_local std::vector<std::byte> narrowed;
  const WeightLayout& layout = matmul.weight.layout;
  std::byte* const tile = TileInputAt(matmul, begin);
  for (int64_t index = 0; index < end - begin; ++index) {
    std::span<const float> row = Pad(layout, matmul.input.Row(begin + index, widened), padded);
    if (format == TileInput::kInt8) {
      RoundToInt8(layout, row.data(), reinterpret_cast<Int8Block*>(tile) + index, end - begin);
      continue;
    }
    if (matmul.rounding != Rounding::kNone) {
      const Type type = matmul.rounding == Rounding::kF16 ? Type::kF16 : Type::kBf16;
      narrowed.resize(row.size() * BytesOf(type));
      FromFloats(row, type, narrowed.data());
      if (format == TileInput::kBf16) {
        InterleaveRow<Type::kBf16>(narrowed.data(), layout.Slices(), index, end - begin, tile);
        continue;
      }
      row = Matrix{.data = narrowed.data(), .type = type, .columns = std::ssize(row), .stride = 0}.Row(0, widened);
    }
    InterleaveRow<Type::kF32>(row.data(), layout.Slices(), index, end - begin, tile);
  }
}

// Cuts each run into parts of about one size, in whole tiles but for its last.
std::vector<RowRange> Cut(std::span<const RowRange> runs, int64_t most_tiles) {
  std::vector<RowRange> parts;
  for (const auto [begin, end] : runs) {
    const int64_t tiles = CeilDiv(end - begin, kTileRows);
    const int64_t size = CeilDiv(tiles, CeilDiv(tiles, most_tiles)) * kTileRows;
    for (int64_t row = begin; row < end; row += size) parts.push_back({row, std::min(row + size, end)});
  }
  return parts;
}

int QuantizedValue(Type type, std::span<const std::byte> units, int64_t column) {
  if (type == Type::kU8) return std::to_integer<int>(units[column]);
  constexpr int64_t kHalf = kSliceColumns / 2;
  const int pair = std::to_integer<int>(units[column / kSliceColumns * kHalf + column % kHalf]);
  return column % kSliceColumns < kHalf ? pair % 16 : pair / 16;
}

}  // namespace

void Weight::ReadRow(int64_t row, float* result) const {
  const int64_t lane = row % kPanelRows;
  std::vector<std::byte> units(layout.GroupSlices(0) * layout.SliceBytes() / kPanelRows);
  for (int64_t group = 0; group < layout.Groups(); ++group) {
    const std::byte* const start = data + row / kPanelRows * layout.PanelBytes() + layout.GroupOffset(group);
    const std::span<float> values(result + group * layout.group_size, layout.GroupColumns(group));
    units.resize(layout.GroupSlices(group) * layout.SliceBytes() / kPanelRows);
    CopyStrided(layout.UnitBytes(), std::ssize(units) / layout.UnitBytes(),
                start + layout.ValuesOffset() + lane * layout.UnitBytes(), kPanelRows, units.data(), 1);
    if (HasZeros(layout.type)) {
      const int zero = std::to_integer<int>(start[layout.ZerosOffset() + lane]);
      for (int64_t column = 0; column < std::ssize(values); ++column) {
        values[column] = static_cast<float>(QuantizedValue(layout.type, units, column) - zero);
      }
    } else {
      ToFloats(layout.type, units.data(), values);
    }
    if (IsQuantized(layout.type)) {
      float scale = 0;
      ToFloats(layout.scale_type, start + lane * BytesOf(layout.scale_type), {&scale, 1});
      Scale(values, scale, values.data());
    }
  }
}

void Matmul::Run(int64_t rows, ThreadPool& pool) const {
  if (rows == 0) return;
  const WeightLayout& layout = weight.layout;
  const TileInput format = FormatFor(*this);
  const std::vector<RowRange> runs = experts.Runs(rows);
  const std::vector<RowRange> tiles = Cut(runs, 1);
  // Experts with few rows have short tiles, which share a task.
  pool.RunRanges(std::ssize(tiles), std::ssize(tiles) * kTileRows / rows, [&](int64_t begin, int64_t end) {
    for (const RowRange& tile : std::span(tiles).subspan(begin, end - begin))
      PrepareTile(*this, format, tile.begin, tile.end);
  });

  const std::vector<RowRange> batches = Cut(runs, kTaskTiles);
  const int64_t panel_bytes = layout.PanelBytes();
  const int64_t run_tiles = std::ssize(tiles) / std::ssize(runs);
  const int64_t task_panels = std::max(CeilDiv(layout.Panels(), pool.threads() * kTasksPerThread),
                                       CeilDiv(kLeastTaskBytes, panel_bytes * run_tiles));
  const int64_t panel_ranges = CeilDiv(layout.Panels(), task_panels);
  pool.Run(std::ssize(batches) * panel_ranges, [&](int64_t task) {
    const auto [begin, end] = batches[task / panel_ranges];
    const std::byte* const panels = weight.data + experts.Of(begin) * layout.TotalBytes();
    const int64_t first_panel = task % panel_ranges * task_panels;
    for (int64_t panel = first_panel; panel < std::min(first_panel + task_panels, layout.Panels()); ++panel) {
      for (int64_t row = begin; row < end; row += kTileRows) {
        MultiplyTile({.layout = &layout,
                      .panel = panels + panel * panel_bytes,
                      .format = format,
                      .input = TileInputAt(*this, row),
                      .rows = std::min(kTileRows, end - row),
                      .result = result + row * layout.rows + panel * kPanelRows,
                      .outputs = std::min(kPanelRows, layout.rows - panel * kPanelRows)});
      }
    }
  });
}

}  // namespace vlmc::cpu
