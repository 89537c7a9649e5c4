#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "runtime/device/device.h"
#include "runtime/image/pixel_buffer.h"

#include "support/digest.h"

namespace vlmc {

// The work of one `vision` job: whole images, tiles or video slices that follow one another in a prompt.
struct VisualPiece {
  int32_t patches = 0;
  int32_t tokens = 0;
  // The ports of those names in plan/ports.h. The last three are empty without windows or a table.
  PixelBuffer pixels;
  std::vector<int32_t> patch_positions;
  std::vector<int32_t> patch_slots;
  std::vector<int32_t> image_spans;
  std::vector<int32_t> window_spans;
  std::vector<int32_t> table_rows;
  std::vector<float> table_weights;

  Digest digest{};  // Pieces with the same one have the same inputs.

  int32_t first_token = 0;  // In the prompt.
  // For each token from `first_token` to the piece's last: its row of the job's results, or -1 for text in between.
  std::vector<int32_t> rows;

  // All that the job takes, sizes included. They point into this piece.
  std::vector<Job::Input> Inputs() const;
};

// The tokens that one image or video fills, and any text in between them.
struct VisualSpan {
  int32_t first_token;
  int32_t end_token;
  Digest digest;  // Of all that decides those tokens' embeddings and positions, wherever they are in a prompt.
};

// What a prompt with images or videos has besides its tokens.
struct VisualPrompt {
  uint64_t PixelBytes() const {
    uint64_t bytes = 0;
    for (const VisualPiece& piece : pieces) bytes += piece.pixels.size();
    return bytes;
  }

  std::vector<VisualPiece> pieces;  // In prompt order.
  std::vector<VisualSpan> spans;    // Likewise.
  // For each token of the prompt: time, height and width. Empty where positions are those of plain text.
  std::vector<std::array<int32_t, 3>> positions;
  int32_t position_shift = 0;  // Token n after the prompt is at n + position_shift, on all three axes.
};

}  // namespace vlmc
