#include "runtime/image/png_plain.h"

#include <libdeflate.h>

#include <cstring>
#include <memory>
#include <utility>

#include "hwy/highway.h"
#include "runtime/image/pixels.h"

namespace vlmc::image {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// The first byte of each row says what its samples are differences from.
enum RowFilter : uint8_t { kNone, kSub, kUp, kAverage, kPaeth };

// Each pixel depends on the one before it, so wider vectors would not help.
constexpr hn::FixedTag<int16_t, 4> kPixel;
constexpr hn::FixedTag<uint8_t, 4> kPackedPixel;
using Pixel = hn::Vec<decltype(kPixel)>;

bool Inflate(std::string_view stream, PixelBuffer& out) {
  const std::unique_ptr<libdeflate_decompressor, decltype(&libdeflate_free_decompressor)> inflater(
      libdeflate_alloc_decompressor(), libdeflate_free_decompressor);
  return inflater != nullptr && libdeflate_zlib_decompress(inflater.get(), stream.data(), stream.size(), out.data(),
                                                           out.size(), nullptr) == LIBDEFLATE_SUCCESS;
}

// Whichever of the three is nearest to left + above - corner, in a form that keeps the path from `left` short.
Pixel Paeth(Pixel left, Pixel above, Pixel corner) {
  const Pixel pivot = hn::Sub(hn::Sub(hn::Add(corner, hn::Add(corner, corner)), above), left);
  const Pixel low = hn::Min(left, above);
  const Pixel high = hn::Max(left, above);
  return hn::IfThenElse(hn::Gt(pivot, low), hn::IfThenElse(hn::Gt(high, pivot), corner, low), high);
}

// Moves four bytes for each pixel; the next pixel overwrites those that are spare.
template <typename Predict>
void AddPredictions(const uint8_t* differences, const uint8_t* previous, int bytes, int channels, uint8_t* row,
                    Predict predict) {
  const hn::Repartition<uint8_t, decltype(kPixel)> as_bytes;
  const auto load = [](const uint8_t* from) { return hn::PromoteTo(kPixel, hn::LoadU(kPackedPixel, from)); };
  Pixel left = hn::Zero(kPixel);
  Pixel corner = left;
  for (int at = 0; at < bytes; at += channels) {
    const Pixel above = load(previous + at);
    const auto prediction = hn::BitCast(as_bytes, predict(left, above, corner));
    left = hn::BitCast(kPixel, hn::Add(prediction, hn::BitCast(as_bytes, load(differences + at))));
    hn::StoreU(hn::DemoteTo(kPackedPixel, left), kPackedPixel, row + at);
    corner = above;
  }
}

void Unfilter(const uint8_t* filtered, const uint8_t* previous, int bytes, int channels, uint8_t* HWY_RESTRICT row) {
  const uint8_t* differences = filtered + 1;
  const auto add = [&](auto predict) { AddPredictions(differences, previous, bytes, channels, row, predict); };
  switch (filtered[0]) {
    case kSub:
      add([](Pixel left, Pixel, Pixel) { return left; });
      break;
    case kUp:
      for (int at = 0; at < bytes; ++at) row[at] = differences[at] + previous[at];
      break;
    case kAverage:
      add([](Pixel left, Pixel above, Pixel) { return hn::ShiftRight<1>(hn::Add(left, above)); });
      break;
    case kPaeth:
      add([](Pixel left, Pixel above, Pixel corner) { return Paeth(left, above, corner); });
      break;
    default:
      std::memcpy(row, differences, bytes);
  }
}

void ToRgb(const uint8_t* row, int width, int channels, uint8_t* rgb) {
  if (channels == 1) {
    for (int x = 0; x < width; ++x) std::memset(rgb + x * 3, row[x], 3);
  } else if (channels == 3) {
    std::memcpy(rgb, row, width * 3);
  } else {
    PutOnWhite(row, width, rgb);
  }
}

}  // namespace

bool DecodePlainPng(std::string_view stream, int channels, Image& image) {
  const auto [width, height] = image.size;
  const int row_bytes = width * channels;
  const int64_t stride = row_bytes + 1;
  PixelBuffer filtered(stride * height);
  if (!Inflate(stream, filtered)) return false;
  for (int y = 0; y < height; ++y) {
    if (filtered[y * stride] > kPaeth) return false;
  }
  // A thread can start only at a row that does not depend on the one above.
  const auto next_start = [&](int y) {
    while (y > 0 && y < height && filtered[y * stride] > kSub) ++y;
    return y;
  };
  ForBands(height, ThreadsFor(image.size.pixels()), [&](int begin, int end) {
    PixelBuffer row(row_bytes + hn::MaxLanes(kPixel), 0);
    PixelBuffer previous = row;
    for (int y = next_start(begin), stop = next_start(end); y < stop; ++y) {
      Unfilter(&filtered[y * stride], previous.data(), row_bytes, channels, row.data());
      ToRgb(row.data(), width, channels, PixelAt(image, 0, y));
      std::swap(row, previous);
    }
  });
  return true;
}

}  // namespace vlmc::image
