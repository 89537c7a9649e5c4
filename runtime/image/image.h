#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "runtime/image/pixel_buffer.h"
#include "support/file.h"

namespace vlmc {

struct ImageSize {
  int width = 0;
  int height = 0;

  int64_t pixels() const { return int64_t{width} * height; }
  bool operator==(const ImageSize&) const = default;
};

// Upright and opaque.
struct Image {
  ImageSize size;
  PixelBuffer rgb;  // Row by row, three bytes a pixel.
};

inline constexpr int64_t kMaxImagePixels = int64_t{1} << 27;
inline constexpr int kMaxImageSide = 65535;

// The upright size that a file's header declares, without decoding it.
absl::StatusOr<ImageSize> MeasureImage(Bytes file);

// Reads JPEG, PNG, WebP, GIF or BMP, told apart by content. Applies the EXIF orientation, puts transparency on white,
// and takes an animation's first frame. An image past the limits above is refused before it is decoded.
absl::StatusOr<Image> DecodeImage(Bytes file);

enum class Filter : uint8_t { kBicubic, kLanczos };

// Resamples as Pillow does: antialiased, and rounded to 8 bits after each axis. Neither size may be empty.
Image Resize(const Image& image, ImageSize size, Filter filter);

}  // namespace vlmc
