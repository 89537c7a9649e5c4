#include "codegen/cpu/panel_weight.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <vector>

#include "absl/strings/str_cat.h"
#include "support/strided_copy.h"

namespace vlmc::cpu {
namespace {

constexpr int64_t kBlockPanels = 4;

std::vector<std::byte> ReadRows(const Constant& constant, int64_t first, int64_t count) {
  std::vector<std::byte> rows(count * constant.row_bytes());
  constant.ReadRows(first, count, rows);
  return rows;
}

// Turns slices with a byte a value into units of ui4, in place.
std::span<const std::byte> PackNibbles(std::span<std::byte> values) {
  for (size_t slice = 0; slice < values.size() / kSliceColumns; ++slice) {
    uint64_t spread = 0;
    std::memcpy(&spread, &values[slice * sizeof spread], sizeof spread);
    const auto unit = static_cast<uint32_t>(spread | spread >> 28U);
    std::memcpy(&values[slice * sizeof unit], &unit, sizeof unit);
  }
  return values.first(values.size() / 2);
}

void StoreNan(Element element, std::byte* out) {
  const float nan = std::numeric_limits<float>::quiet_NaN();
  ConvertFloats(Element::kF32, std::as_bytes(std::span(&nan, 1)), element, std::span(out, vlmc::BytesOf(element)));
}

// Counts, because a loop with no exit is vectorised.
bool HasFp8Nan(std::span<const std::byte> values) {
  return std::ranges::count_if(values, [](std::byte value) { return (value | std::byte{0x80}) == std::byte{0xFF}; }) >
         0;
}

// Packs `count` rows of one matrix, from the start of a panel on.
void PackRows(const PanelWeight& weight, int64_t first, int64_t count, std::span<std::byte> out) {
  const WeightLayout layout = weight.Layout();
  const std::vector<std::byte> values = ReadRows(weight.values, first, count);
  std::vector<std::byte> scales;
  std::vector<std::byte> zeros;
  if (weight.quantization) {
    scales = ReadRows(weight.quantization->scales, first, count);
    if (weight.quantization->zeros) zeros = ReadRows(*weight.quantization->zeros, first, count);
  }

  const int64_t value_bytes = vlmc::BytesOf(weight.values.element());
  const int64_t scale_bytes = BytesOf(layout.scale_type);
  const int64_t groups = layout.Groups();
  std::vector<std::byte> padded;
  for (int64_t row = 0; row < count; ++row) {
    std::byte* const panel = &out[row / kPanelRows * layout.PanelBytes()];
    const int64_t lane = row % kPanelRows;
    for (int64_t group = 0; group < groups; ++group) {
      std::byte* const start = panel + layout.GroupOffset(group);
      const std::byte* const source = &values[(row * layout.columns + group * layout.group_size) * value_bytes];
      padded.assign(source, source + layout.GroupColumns(group) * value_bytes);
      padded.resize(layout.GroupSlices(group) * kSliceColumns * value_bytes);
      if (weight.quantization) {
        std::byte* const scale = start + lane * scale_bytes;
        std::memcpy(scale, &scales[(row * groups + group) * scale_bytes], scale_bytes);
        if (layout.type == Type::kF8 && HasFp8Nan(padded)) StoreNan(weight.quantization->scales.element(), scale);
        if (!zeros.empty()) start[layout.ZerosOffset() + lane] = zeros[row * groups + group];
      }
      const std::span<const std::byte> units = layout.type == Type::kU4 ? PackNibbles(padded) : padded;
      CopyStrided(layout.UnitBytes(), std::ssize(units) / layout.UnitBytes(), units.data(), 1,
                  start + layout.ValuesOffset() + lane * layout.UnitBytes(), kPanelRows);
    }
  }
}

// A block is a run of panels, which may be of several matrices.
void PackBlock(const PanelWeight& weight, int64_t block, std::span<std::byte> out) {
  const WeightLayout layout = weight.Layout();
  for (int64_t panel = block * kBlockPanels; !out.empty();) {
    const int64_t row = panel % layout.Panels() * kPanelRows;
    const int64_t count = std::min(std::ssize(out) / layout.PanelBytes() * kPanelRows, layout.rows - row);
    PackRows(weight, panel / layout.Panels() * layout.rows + row, count, out);
    const int64_t panels = CeilDiv(count, kPanelRows);
    panel += panels;
    out = out.subspan(panels * layout.PanelBytes());
  }
}

}  // namespace

Type TypeOf(Element element) {
  switch (element) {
    case Element::kF16:
      return Type::kF16;
    case Element::kBf16:
      return Type::kBf16;
    case Element::kU8:
      return Type::kU8;
    case Element::kU4:
      return Type::kU4;
    case Element::kF8:
      return Type::kF8;
    default:
      return Type::kF32;
  }
}

WeightLayout PanelWeight::Layout() const {
  return {.type = TypeOf(values.element()),
          .rows = values.rows() / stacked,
          .columns = values.columns(),
          .group_size = quantization ? std::min(quantization->group_size, values.columns()) : values.columns(),
          .scale_type = quantization ? TypeOf(quantization->scales.element()) : Type::kF32};
}

PackedWeight PanelWeight::Packed() const {
  const WeightLayout layout = Layout();
  std::string key = absl::StrCat("panels of ", values.key());
  if (quantization) {
    absl::StrAppend(&key, ", ", quantization->scales.key());
    if (quantization->zeros) absl::StrAppend(&key, ", ", quantization->zeros->key());
    absl::StrAppend(&key, ", ", layout.group_size);
  }
  if (stacked > 1) absl::StrAppend(&key, " for ", stacked, " experts");
  return {.key = key,
          .bytes = stacked * layout.TotalBytes(),
          .block_bytes = kBlockPanels * layout.PanelBytes(),
          .pack = [weight = *this](int64_t block, std::span<std::byte> out) { PackBlock(weight, block, out); }};
}

}  // namespace vlmc::cpu
