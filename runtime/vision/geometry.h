#pragma once

#include <cstdint>

#include "runtime/image/image.h"

// The size rules of the models' processors. The order of the floating-point operations is theirs, since it decides
// which way a side is rounded.
namespace vlmc {

// In pixels.
struct AreaLimits {
  double min = 0;
  double max = 0;
  // Where the limits bound a whole video: its frames, and their number rounded to whole slices.
  double frames = 1;
  double rounded_frames = 1;
};

// Rounds each side to a multiple of `step`. If that is outside the limits, scales to the limit and rounds toward the
// allowed range, which may overshoot the other limit.
ImageSize FitArea(ImageSize size, int64_t step, const AreaLimits& limits);

// Scales up or down to as many squares of `step` a side as keep the shape, and to `squares` at most.
ImageSize FillSquares(ImageSize size, int64_t step, int64_t squares);

// Scales up, if need be, until the shorter side is `edge`.
ImageSize LiftShortEdge(ImageSize size, int64_t edge);

inline constexpr int kMaxLongEdge = 4096;

// Scales up or down until the longer side is `edge`, and makes the other even. Then shrinks to kMaxLongEdge.
ImageSize FitLongEdge(ImageSize size, int edge);

// Stretches to whole tiles.
ImageSize FitTiles(ImageSize size, int tile_edge);

}  // namespace vlmc
