#include "runtime/image/pixels.h"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "support/parallel.h"

namespace vlmc::image {
namespace {

std::atomic<int> images_in_work = 0;

}  // namespace

void PutOnWhite(const uint8_t* rgba, size_t pixels, uint8_t* rgb) {
  for (size_t pixel = 0; pixel < pixels; ++pixel, rgba += 4, rgb += 3) {
    const uint8_t alpha = rgba[3];
    if (alpha == 255) {
      std::memcpy(rgb, rgba, 3);
      continue;
    }
    for (int channel = 0; channel < 3; ++channel) {
      rgb[channel] = kWhite - MultiplyFractions(kWhite - rgba[channel], alpha);
    }
  }
}

void LookUpColors(const uint8_t* indices, size_t pixels, const Palette& palette, uint8_t* rgb) {
  for (size_t pixel = 0; pixel < pixels; ++pixel) std::memcpy(rgb + pixel * 3, palette[indices[pixel]].data(), 3);
}

ImageInWork::ImageInWork() { ++images_in_work; }
ImageInWork::~ImageInWork() { --images_in_work; }

int ThreadsFor(int64_t pixels) {
  // Decoding these takes about half a millisecond, several times as long as waking a thread.
  constexpr int64_t kPixelsPerThread = 100'000;
  constexpr int kMaxThreads = 16;
  const int share = AvailableProcessors() / std::max(images_in_work.load(), 1);
  return std::clamp<int64_t>(pixels / kPixelsPerThread, 1, std::clamp(share, 1, kMaxThreads));
}

void ForBands(int rows, int threads, absl::FunctionRef<void(int, int)> task) {
  const int bands = std::min(rows, threads);
  ParallelFor(bands, bands, [&](size_t band, int) {
    task(rows * band / bands, rows * (band + 1) / bands);
    return absl::OkStatus();
  }).IgnoreError();
}

}  // namespace vlmc::image
