#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>

#include "runtime/image/formats.h"
#include "runtime/image/pixels.h"
#include "support/math.h"

namespace vlmc::image {
namespace {

constexpr size_t kFileHeaderBytes = 14;
constexpr size_t kCoreHeaderBytes = 12;  // The oldest kind, with 16-bit sizes.
constexpr size_t kInfoHeaderBytes = 40;  // Later kinds extend this one.

enum Compression : uint32_t { kNone = 0, kRle8 = 1, kRle4 = 2, kBitFields = 3, kAlphaBitFields = 6 };

struct Layout {
  int64_t width = 0;
  int64_t height = 0;
  bool top_down = false;
  int bits = 0;
  uint32_t compression = kNone;
  std::array<uint32_t, 4> masks = {};  // Red, green, blue and alpha.
  Palette palette = {};
  Bytes pixels;

  int64_t stride() const { return RoundUp(width * bits, 32) / 8; }
  int64_t ImageRow(int64_t stored_row) const { return top_down ? stored_row : height - 1 - stored_row; }
};

bool IsSupported(uint32_t compression, int bits) {
  switch (compression) {
    case kNone:
      return bits == 24 || (bits <= 32 && std::has_single_bit<unsigned>(bits));
    case kRle8:
      return bits == 8;
    case kRle4:
      return bits == 4;
    case kBitFields:
    case kAlphaBitFields:
      return bits == 16 || bits == 24 || bits == 32;
    default:
      return false;
  }
}

absl::StatusOr<Layout> ReadLayout(Bytes file) {
  const size_t header_bytes = LittleEndian(file, kFileHeaderBytes, 4);
  const bool is_core = header_bytes == kCoreHeaderBytes;
  if (!is_core && header_bytes < kInfoHeaderBytes) {
    return Corrupt("BMP", "no kind of header has ", header_bytes, " bytes");
  }
  size_t end = kFileHeaderBytes + header_bytes;
  if (end > file.size()) return Truncated("BMP");

  Layout layout;
  const int size_bytes = is_core ? 2 : 4;
  layout.width = static_cast<int32_t>(LittleEndian(file, 18, size_bytes));
  const int64_t height = static_cast<int32_t>(LittleEndian(file, 18 + size_bytes, size_bytes));
  layout.height = std::abs(height);
  layout.top_down = height < 0;
  layout.bits = LittleEndian(file, is_core ? 24 : 28, 2);
  if (!is_core) layout.compression = LittleEndian(file, 30, 4);
  if (!IsSupported(layout.compression, layout.bits)) {
    return Invalid("the BMP image has ", layout.bits, " bits a pixel and compression ", layout.compression,
                   ", which is not supported; send it as PNG");
  }

  if (layout.compression == kBitFields || layout.compression == kAlphaBitFields) {
    // The masks are in the same place whether or not the header includes them.
    constexpr size_t kMasks = kFileHeaderBytes + kInfoHeaderBytes;
    const size_t count = layout.compression == kAlphaBitFields || end >= kMasks + 16 ? 4 : 3;
    end = std::max(end, kMasks + count * 4);
    if (end > file.size()) return Truncated("BMP");
    for (size_t index = 0; index < count; ++index) layout.masks[index] = LittleEndian(file, kMasks + index * 4, 4);
  }
  if (layout.masks == std::array<uint32_t, 4>{}) {
    layout.masks =
        layout.bits == 16 ? std::array{0x7C00U, 0x3E0U, 0x1FU, 0U} : std::array{0xFF0000U, 0xFF00U, 0xFFU, 0U};
  }

  const size_t declared_start = LittleEndian(file, 10, 4);
  if (layout.bits <= 8) {
    const size_t entry_bytes = is_core ? 3 : 4;
    size_t colors = is_core ? 0 : LittleEndian(file, 46, 4);
    if (colors == 0 || colors > layout.palette.size()) colors = size_t{1} << layout.bits;
    if (declared_start > end) colors = std::min(colors, (declared_start - end) / entry_bytes);
    if (end + colors * entry_bytes > file.size()) return Truncated("BMP");
    for (size_t index = 0; index < colors; ++index, end += entry_bytes) {
      std::reverse_copy(DataOf(file) + end, DataOf(file) + end + 3, layout.palette[index].begin());
    }
  }
  // Some writers leave the offset at zero, or forget the palette in it.
  const size_t start = std::max(declared_start, end);
  if (start > file.size()) return Truncated("BMP");
  layout.pixels = file.subspan(start);
  return layout;
}

// Indices are packed from the high bits down.
uint8_t IndexAt(const uint8_t* packed, int64_t position, int bits) {
  const int64_t bit = position * bits;
  return packed[bit >> 3] >> (8 - bits - (bit & 7)) & ((1 << bits) - 1);
}

absl::Status ReadRuns(const Layout& layout, Image& image) {
  enum Escape : uint8_t { kEndOfRow, kEndOfImage, kMove };
  // Pixels that the runs skip have the first colour.
  PixelBuffer indices(image.size.pixels(), 0);
  const uint8_t* data = DataOf(layout.pixels);
  const size_t size = layout.pixels.size();
  size_t at = 0;
  int64_t x = 0;
  int64_t y = 0;
  const auto put = [&](int count, auto index_at) {
    // Some writers encode a row's padding too.
    for (int index = 0; index < count && x < layout.width; ++index) indices[y * layout.width + x++] = index_at(index);
  };
  while (y * layout.width + x < image.size.pixels()) {
    if (at + 2 > size) return Truncated("BMP");
    const uint8_t count = data[at++];
    const uint8_t code = data[at++];
    if (count > 0) {
      put(count, [&](int index) { return IndexAt(&code, layout.bits == 4 ? index % 2 : 0, layout.bits); });
    } else if (code == kEndOfRow) {
      x = 0;
      ++y;
    } else if (code == kEndOfImage) {
      break;
    } else if (code == kMove) {
      if (at + 2 > size) return Truncated("BMP");
      x = std::min(x + data[at++], layout.width);
      y += data[at++];
    } else {
      const size_t bytes = CeilDiv(code * layout.bits, 8);
      if (at + bytes > size) return Truncated("BMP");
      put(code, [&](int index) { return IndexAt(data + at, index, layout.bits); });
      at += bytes + bytes % 2;
    }
  }
  for (int64_t row = 0; row < layout.height; ++row) {
    LookUpColors(&indices[row * layout.width], layout.width, layout.palette, PixelAt(image, 0, layout.ImageRow(row)));
  }
  return absl::OkStatus();
}

// One channel of a pixel, scaled to 8 bits.
class Field {
 public:
  explicit Field(uint32_t mask)
      : shift_(std::max<int>(std::countr_zero(mask) % 32, std::bit_width(mask) - 8)), mask_(mask >> shift_) {
    for (uint32_t value = 1; value <= mask_; ++value) levels_[value] = value * 255 / mask_;
  }
  uint8_t Of(uint32_t pixel) const { return levels_[pixel >> shift_ & mask_]; }

 private:
  int shift_;
  uint32_t mask_;
  std::array<uint8_t, 256> levels_ = {};
};

template <int kBytes>
void ReadFields(const Layout& layout, Image& image) {
  const Field red(layout.masks[0]);
  const Field green(layout.masks[1]);
  const Field blue(layout.masks[2]);
  const Field alpha(layout.masks[3]);
  const auto pixel_at = [pixels = layout.pixels, stride = layout.stride()](int64_t x, int64_t y) {
    return LittleEndian(pixels, y * stride + x * kBytes, kBytes);
  };
  const auto [width, height] = image.size;
  // Some writers declare alpha and leave all of it zero. Viewers show such an image as opaque.
  bool has_alpha = false;
  for (int y = 0; y < height && layout.masks[3] != 0 && !has_alpha; ++y) {
    for (int x = 0; x < width; ++x) has_alpha |= alpha.Of(pixel_at(x, y)) != 0;
  }
  PixelBuffer rgba(width * 4);
  for (int y = 0; y < height; ++y) {
    uint8_t* out = rgba.data();
    for (int x = 0; x < width; ++x, out += 4) {
      const uint32_t pixel = pixel_at(x, y);
      out[0] = red.Of(pixel);
      out[1] = green.Of(pixel);
      out[2] = blue.Of(pixel);
      out[3] = has_alpha ? alpha.Of(pixel) : 255;
    }
    PutOnWhite(rgba.data(), width, PixelAt(image, 0, layout.ImageRow(y)));
  }
}

void ReadIndices(const Layout& layout, Image& image) {
  PixelBuffer indices(layout.width);
  for (int64_t y = 0; y < layout.height; ++y) {
    const uint8_t* row = DataOf(layout.pixels) + y * layout.stride();
    for (int64_t x = 0; x < layout.width; ++x) indices[x] = IndexAt(row, x, layout.bits);
    LookUpColors(indices.data(), layout.width, layout.palette, PixelAt(image, 0, layout.ImageRow(y)));
  }
}

}  // namespace

absl::StatusOr<Header> MeasureBmp(Bytes file) {
  ASSIGN_OR_RETURN(const Layout layout, ReadLayout(file));
  return Header{layout.width, layout.height};
}

absl::Status DecodeBmp(Bytes file, Image& image) {
  ASSIGN_OR_RETURN(const Layout layout, ReadLayout(file));
  if (layout.compression == kRle8 || layout.compression == kRle4) return ReadRuns(layout, image);
  // The last row may lack its padding.
  if ((layout.height - 1) * layout.stride() + CeilDiv(layout.width * layout.bits, 8) > std::ssize(layout.pixels)) {
    return Truncated("BMP");
  }
  if (layout.bits <= 8) ReadIndices(layout, image);
  if (layout.bits == 16) ReadFields<2>(layout, image);
  if (layout.bits == 24) ReadFields<3>(layout, image);
  if (layout.bits == 32) ReadFields<4>(layout, image);
  return absl::OkStatus();
}

}  // namespace vlmc::image
