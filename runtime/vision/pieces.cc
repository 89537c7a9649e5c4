#include "runtime/vision/pieces.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "runtime/vision/patches.h"
#include "support/parallel.h"

namespace vlmc {
namespace {

// Cutting this takes longer than waking a thread.
constexpr int64_t kBytesPerThread = int64_t{1} << 19;
constexpr int kMaxThreads = 16;

// The two entries of the learned table that a patch lies between, along one axis.
struct Taps {
  std::array<int32_t, 2> entries;
  std::array<float, 2> weights;
};

std::vector<Taps> AxisTaps(const fb::VisionModel& model, int patches) {
  const int side = model.table_side();
  std::vector<Taps> taps(patches);
  for (int index = 0; index < patches; ++index) {
    if (!model.interpolates_table()) {
      const auto entry = static_cast<int32_t>(int64_t{index} * side / patches);
      taps[index] = {.entries = {entry, entry}, .weights = {1, 0}};
      continue;
    }
    const float place =
        static_cast<float>(index) * static_cast<float>(side - 1) / static_cast<float>(std::max(patches - 1, 1));
    const int32_t entry = std::min(static_cast<int32_t>(place), side - 1);
    const float fraction = place - static_cast<float>(entry);
    taps[index] = {.entries = {entry, std::min(entry + 1, side - 1)}, .weights = {1 - fraction, fraction}};
  }
  return taps;
}

void SetSpans(std::vector<int32_t>& spans, int32_t begin, int32_t end) {
  for (int64_t patch = begin; patch < end; ++patch) {
    spans[2 * patch] = begin;
    spans[2 * patch + 1] = end - 1;
  }
}

// Orders the slice's tokens window by window, from patch `first` of the piece on.
void PlaceSlice(const fb::VisionModel& model, const Slice& slice, int32_t first, VisualPiece& piece) {
  const int merge = model.merge_size();
  const bool windowed = model.window_tokens() > 0;
  const int window = windowed ? model.window_tokens() : std::max(slice.rows, slice.columns);
  int32_t patch = first;
  const auto place_token = [&](int row, int column) {
    piece.rows[slice.first_token - piece.first_token + row * slice.columns + column] = patch / (merge * merge);
    for (int down = 0; down < merge; ++down) {
      for (int across = 0; across < merge; ++across, ++patch) {
        piece.patch_positions[size_t{3} * patch + 1] = row * merge + down;
        piece.patch_positions[size_t{3} * patch + 2] = column * merge + across;
      }
    }
  };
  for (int top = 0; top < slice.rows; top += window) {
    for (int left = 0; left < slice.columns; left += window) {
      const int32_t window_first = patch;
      for (int row = top; row < std::min(top + window, slice.rows); ++row) {
        for (int column = left; column < std::min(left + window, slice.columns); ++column) place_token(row, column);
      }
      if (windowed) SetSpans(piece.window_spans, window_first, patch);
    }
  }
  SetSpans(piece.image_spans, first, patch);
}

void SampleTable(const fb::VisionModel& model, const Slice& slice, int32_t first, VisualPiece& piece) {
  const int side = model.table_side();
  const std::vector<Taps> row_taps = AxisTaps(model, slice.rows * model.merge_size());
  const std::vector<Taps> column_taps = AxisTaps(model, slice.columns * model.merge_size());
  const int64_t end = first + slice.tokens() * TokenPatches(model);
  for (int64_t patch = first; patch < end; ++patch) {
    const Taps& row = row_taps[piece.patch_positions[3 * patch + 1]];
    const Taps& column = column_taps[piece.patch_positions[3 * patch + 2]];
    for (int tap = 0; tap < 4; ++tap) {
      piece.table_rows[4 * patch + tap] = row.entries[tap / 2] * side + column.entries[tap % 2];
      piece.table_weights[4 * patch + tap] = row.weights[tap / 2] * column.weights[tap % 2];
    }
  }
}

// Everything but the pixels' values.
VisualPiece LayOutPiece(const fb::VisionModel& model, std::span<const Slice> slices, int64_t patches) {
  VisualPiece piece = {.patches = static_cast<int32_t>(patches),
                       .tokens = static_cast<int32_t>(patches / TokenPatches(model)),
                       .pixels = PixelBuffer(patches * PatchBytes(model)),
                       .first_token = slices.front().first_token};
  piece.rows.assign(slices.back().first_token + slices.back().tokens() - piece.first_token, -1);
  piece.patch_positions.resize(3 * patches);
  piece.patch_slots.resize(patches);
  std::iota(piece.patch_slots.begin(), piece.patch_slots.end(), 0);
  piece.image_spans.resize(2 * patches);
  if (model.window_tokens() > 0) piece.window_spans.resize(2 * patches);
  if (model.table_side() > 0) {
    piece.table_rows.resize(4 * patches);
    piece.table_weights.resize(4 * patches);
  }
  int32_t first = 0;
  for (const Slice& slice : slices) {
    piece.digest = Chained(piece.digest, slice.digest);
    PlaceSlice(model, slice, first, piece);
    if (model.table_side() > 0) SampleTable(model, slice, first, piece);
    first += static_cast<int32_t>(slice.tokens() * TokenPatches(model));
  }
  return piece;
}

struct TokenRow {
  const Slice* slice;
  int row;
  size_t piece;
};

void CutPixels(const fb::VisionModel& model, std::span<const TokenRow> rows, std::span<VisualPiece> pieces) {
  int64_t bytes = 0;
  for (const VisualPiece& piece : pieces) bytes += std::ssize(piece.pixels);
  const int64_t threads = std::clamp<int64_t>(bytes / kBytesPerThread, 1, std::min(AvailableProcessors(), kMaxThreads));
  std::vector<PatchCutter> cutters(threads, PatchCutter(model));
  ParallelFor(rows.size(), static_cast<int>(threads), [&](size_t index, int worker) {
    const Slice& slice = *rows[index].slice;
    VisualPiece& piece = pieces[rows[index].piece];
    const int first = slice.first_token - piece.first_token + rows[index].row * slice.columns;
    cutters[worker].CutRow(slice, rows[index].row, std::span(piece.rows).subspan(first, slice.columns), piece.pixels);
    return absl::OkStatus();
  }).IgnoreError();
}

}  // namespace

std::vector<VisualPiece> MakePieces(const fb::VisionModel& model, std::span<const Slice> slices,
                                    int64_t piece_patches) {
  std::vector<VisualPiece> pieces;
  std::vector<TokenRow> rows;
  while (!slices.empty()) {
    size_t count = 0;
    int64_t patches = 0;
    for (const Slice& slice : slices) {
      const int64_t more = slice.tokens() * TokenPatches(model);
      if (count > 0 && (slice.starts_piece || patches + more > piece_patches)) break;
      patches += more;
      ++count;
      for (int row = 0; row < slice.rows; ++row) rows.push_back({.slice = &slice, .row = row, .piece = pieces.size()});
    }
    pieces.push_back(LayOutPiece(model, slices.first(count), patches));
    slices = slices.subspan(count);
  }
  CutPixels(model, rows, pieces);
  return pieces;
}

}  // namespace vlmc
