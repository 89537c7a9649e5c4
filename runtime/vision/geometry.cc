#include "runtime/vision/geometry.h"

#include <algorithm>
#include <cmath>

#include "support/math.h"

namespace vlmc {
namespace {

// Keeps the shape, but for truncation, which may leave nothing of the shorter side.
ImageSize WithLongEdge(ImageSize size, int edge) {
  const double aspect = static_cast<double>(size.width) / size.height;
  if (size.width >= size.height) return {.width = edge, .height = static_cast<int>(edge / aspect)};
  return {.width = static_cast<int>(edge * aspect), .height = edge};
}

ImageSize Clamp(ImageSize size, int64_t least, int64_t most) {
  return {.width = static_cast<int>(std::clamp<int64_t>(size.width, least, most)),
          .height = static_cast<int>(std::clamp<int64_t>(size.height, least, most))};
}

ImageSize NotEmpty(ImageSize size) { return Clamp(size, 1, INT32_MAX); }

ImageSize InSteps(ImageSize size, double step, auto steps_of_side) {
  return {.width = static_cast<int>(steps_of_side(size.width) * step),
          .height = static_cast<int>(steps_of_side(size.height) * step)};
}

ImageSize DivideArea(ImageSize size, double step, double divisor) {
  return InSteps(size, step, [&](int side) { return std::max(1.0, std::floor(side / std::sqrt(divisor) / step)); });
}

}  // namespace

ImageSize FitArea(ImageSize size, int64_t step, const AreaLimits& limits) {
  const auto unit = static_cast<double>(step);
  // Ties go to even, as in Python.
  const ImageSize rounded = InSteps(size, unit, [&](int side) { return std::nearbyint(side / unit); });
  const double rounded_area = limits.rounded_frames * static_cast<double>(rounded.pixels());
  const double area = limits.frames * static_cast<double>(size.pixels());
  if (rounded_area > limits.max) return DivideArea(size, unit, area / limits.max);
  if (rounded_area >= limits.min) return rounded;
  const double grow = std::sqrt(limits.min / area);
  return InSteps(size, unit, [&](int side) { return std::ceil(side * grow / unit); });
}

ImageSize FillSquares(ImageSize size, int64_t step, int64_t squares) {
  const double divisor = static_cast<double>(size.pixels()) / static_cast<double>(squares * step * step);
  // Where the shorter side was lifted to one square, the longer may have too many.
  return Clamp(DivideArea(size, static_cast<double>(step), divisor), step, squares * step);
}

ImageSize LiftShortEdge(ImageSize size, int64_t edge) {
  const double scale = std::max(1.0, static_cast<double>(edge) / std::min(size.width, size.height));
  return {.width = static_cast<int>(size.width * scale), .height = static_cast<int>(size.height * scale)};
}

ImageSize FitLongEdge(ImageSize size, int edge) {
  ImageSize fitted = WithLongEdge(size, edge);
  int& short_side = size.width >= size.height ? fitted.height : fitted.width;
  short_side += short_side % 2;
  return NotEmpty(edge > kMaxLongEdge ? WithLongEdge(NotEmpty(fitted), kMaxLongEdge) : fitted);
}

ImageSize FitTiles(ImageSize size, int tile_edge) {
  const auto whole_tiles = [&](int side) { return static_cast<int>(RoundUp(side, tile_edge)); };
  const ImageSize scaled = NotEmpty(WithLongEdge(size, whole_tiles(std::max(size.width, size.height))));
  return {.width = whole_tiles(scaled.width), .height = whole_tiles(scaled.height)};
}

}  // namespace vlmc
