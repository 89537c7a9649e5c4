#include "runtime/vision/geometry.h"

#include <algorithm>
#include <cmath>

#include "support/math.h"

namespace vlmc {
namespace {

constexpr int kMaxLongEdge = 4096;

// Keeps the shape, but for truncation.
ImageSize WithLongEdge(ImageSize size, int edge) {
  const double aspect = static_cast<double>(size.width) / size.height;
  if (size.width >= size.height) return {.width = edge, .height = std::max(1, static_cast<int>(edge / aspect))};
  return {.width = std::max(1, static_cast<int>(edge * aspect)), .height = edge};
}

}  // namespace

ImageSize FitArea(ImageSize size, int64_t step, const AreaLimits& limits) {
  const auto unit = static_cast<double>(step);
  const auto with_steps = [&](auto steps_of_side) {
    return ImageSize{.width = static_cast<int>(steps_of_side(size.width) * unit),
                     .height = static_cast<int>(steps_of_side(size.height) * unit)};
  };
  // Ties go to even, as in Python.
  const ImageSize rounded = with_steps([&](int side) { return std::nearbyint(side / unit); });
  const double rounded_area = limits.rounded_frames * static_cast<double>(rounded.pixels());
  const double area = limits.frames * static_cast<double>(size.pixels());
  if (rounded_area > limits.max) {
    const double shrink = std::sqrt(area / limits.max);
    return with_steps([&](int side) { return std::max(1.0, std::floor(side / shrink / unit)); });
  }
  if (rounded_area < limits.min) {
    const double grow = std::sqrt(limits.min / area);
    return with_steps([&](int side) { return std::ceil(side * grow / unit); });
  }
  return rounded;
}

ImageSize LiftShortEdge(ImageSize size, int64_t edge) {
  const double scale = std::max(1.0, static_cast<double>(edge) / std::min(size.width, size.height));
  return {.width = static_cast<int>(size.width * scale), .height = static_cast<int>(size.height * scale)};
}

ImageSize FitLongEdge(ImageSize size, int edge) {
  ImageSize fitted = WithLongEdge(size, edge);
  const bool wide = size.width >= size.height;
  int& short_side = wide ? fitted.height : fitted.width;
  // A side that came to less than a pixel stays at one.
  const bool vanished = int64_t{std::min(size.width, size.height)} * edge < std::max(size.width, size.height);
  if (!vanished) short_side += short_side % 2;
  return edge > kMaxLongEdge ? WithLongEdge(fitted, kMaxLongEdge) : fitted;
}

ImageSize FitTiles(ImageSize size, int tile_edge) {
  const auto whole_tiles = [&](int side) { return static_cast<int>(RoundUp(side, tile_edge)); };
  const ImageSize scaled = WithLongEdge(size, whole_tiles(std::max(size.width, size.height)));
  return {.width = whole_tiles(scaled.width), .height = whole_tiles(scaled.height)};
}

}  // namespace vlmc
