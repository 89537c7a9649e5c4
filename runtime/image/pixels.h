// What the decoders and the resampler share.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "runtime/image/image.h"

namespace vlmc::image {

using Color = std::array<uint8_t, 3>;
using Palette = std::array<Color, 256>;

inline constexpr uint8_t kWhite = 255;

inline Image Uninitialized(ImageSize size) { return {size, PixelBuffer(size.pixels() * 3)}; }

inline uint8_t* PixelAt(Image& image, int64_t x, int64_t y) { return &image.rgb[(y * image.size.width + x) * 3]; }
inline const uint8_t* PixelAt(const Image& image, int64_t x, int64_t y) {
  return &image.rgb[(y * image.size.width + x) * 3];
}

// The product of two fractions of 255, to the nearest.
inline uint8_t MultiplyFractions(uint8_t a, uint8_t b) { return (a * b + 127U) / 255U; }

void PutOnWhite(const uint8_t* rgba, size_t pixels, uint8_t* rgb);
void LookUpColors(const uint8_t* indices, size_t pixels, const Palette& palette, uint8_t* rgb);

// Counts an image as being worked on, for as long as it lives.
class ImageInWork {
 public:
  ImageInWork();
  ImageInWork(const ImageInWork&) = delete;
  ImageInWork& operator=(const ImageInWork&) = delete;
  ~ImageInWork();
};

// The threads that are worth waking for light work on each of so many pixels. Bands overlap, so the images in work
// share the processors, and with many each has one thread.
int ThreadsFor(int64_t pixels);

// Splits `rows` into a band for each of `threads`, and runs `task(first row, end row)` on them at once.
void ForBands(int rows, int threads, absl::FunctionRef<void(int begin, int end)> task);

}  // namespace vlmc::image
