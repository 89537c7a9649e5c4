#include "runtime/image/orientation.h"

#include <algorithm>
#include <cstring>

#include "runtime/image/formats.h"
#include "runtime/image/pixels.h"

namespace vlmc::image {
namespace {

bool SwapsAxes(int orientation) { return orientation >= 5; }
bool StartsAtRight(int orientation) { return orientation == 2 || orientation == 3 || orientation >= 7; }
bool StartsAtBottom(int orientation) {
  return orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
}

// Copies `count` pixels, `step` bytes apart, into a row.
void GatherPixels(const uint8_t* from, int64_t step, int count, uint8_t* to) {
  // Four bytes move at once, and the next pixel overwrites the spare one.
  for (int index = 0; index < count - 1; ++index, from += step, to += 3) std::memcpy(to, from, 4);
  std::memcpy(to, from, 3);
}

}  // namespace

int ExifOrientation(Bytes exif) {
  constexpr uint32_t kOrientationTag = 0x112;
  constexpr uint32_t kLongType = 4;
  constexpr size_t kEntryBytes = 12;
  if (AsText(exif).starts_with(kExifPrefix)) exif = exif.subspan(kExifPrefix.size());
  if (exif.size() < 8) return 1;
  const auto read = AsText(exif).starts_with("II") ? LittleEndian : BigEndian;
  const size_t directory = read(exif, 4, 4);
  if (directory + 2 > exif.size()) return 1;
  const size_t end = std::min(exif.size(), directory + 2 + read(exif, directory, 2) * kEntryBytes);
  for (size_t entry = directory + 2; entry + kEntryBytes <= end; entry += kEntryBytes) {
    if (read(exif, entry, 2) != kOrientationTag) continue;
    const uint32_t value = read(exif, entry + 8, read(exif, entry + 2, 2) == kLongType ? 4 : 2);
    return value >= 1 && value <= 8 ? static_cast<int>(value) : 1;
  }
  return 1;
}

ImageSize UprightSize(ImageSize stored, int orientation) {
  return SwapsAxes(orientation) ? ImageSize{stored.height, stored.width} : stored;
}

Image TurnUpright(Image stored, int orientation) {
  if (orientation == 1) return stored;
  const bool from_right = StartsAtRight(orientation);
  const bool from_bottom = StartsAtBottom(orientation);
  const uint8_t* origin =
      PixelAt(stored, from_right ? stored.size.width - 1 : 0, from_bottom ? stored.size.height - 1 : 0);
  // The stored bytes from one upright pixel to the next.
  int64_t x_step = from_right ? -3 : 3;
  int64_t y_step = int64_t{stored.size.width} * (from_bottom ? -3 : 3);
  if (SwapsAxes(orientation)) std::swap(x_step, y_step);

  Image upright = Uninitialized(UprightSize(stored.size, orientation));
  const int width = upright.size.width;
  // Reading down columns, a tile keeps each stored line in the cache until all of it is used.
  constexpr int kTile = 128;
  const int tile_width = SwapsAxes(orientation) ? kTile : width;
  ForBands(upright.size.height, ThreadsFor(upright.size.pixels()), [&](int begin, int end) {
    for (int top = begin; top < end; top += kTile) {
      for (int x = 0; x < width; x += tile_width) {
        for (int y = top; y < std::min(top + kTile, end); ++y) {
          GatherPixels(origin + x * x_step + y * y_step, x_step, std::min(tile_width, width - x),
                       PixelAt(upright, x, y));
        }
      }
    }
  });
  return upright;
}

}  // namespace vlmc::image
