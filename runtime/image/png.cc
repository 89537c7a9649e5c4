#include <libdeflate.h>
#include <png.h>

#include <csetjmp>
#include <cstring>
#include <string>

#include "absl/cleanup/cleanup.h"
#include "runtime/image/formats.h"
#include "runtime/image/orientation.h"
#include "runtime/image/pixels.h"
#include "runtime/image/png_plain.h"

namespace vlmc::image {
namespace {

constexpr size_t kSignatureBytes = 8;
constexpr size_t kChunkFrameBytes = 12;  // A length and a type before the data, and a checksum after.

struct Chunk {
  Bytes whole;

  std::string_view type() const { return AsText(whole.subspan(4, 4)); }
  Bytes data() const { return whole.subspan(8, whole.size() - kChunkFrameBytes); }
  bool IsIntact() const {
    return libdeflate_crc32(0, DataOf(whole) + 4, whole.size() - 8) == BigEndian(whole.last(4), 0, 4);
  }
};

// Stops at the image's end, or at a chunk that is cut short.
void ForEachChunk(Bytes file, absl::FunctionRef<void(const Chunk&)> visit) {
  for (Bytes rest = file.subspan(kSignatureBytes); rest.size() >= kChunkFrameBytes;) {
    const size_t bytes = kChunkFrameBytes + BigEndian(rest, 0, 4);
    if (bytes > rest.size()) return;
    const Chunk chunk = {rest.first(bytes)};
    if (chunk.type() == "IEND") return;
    visit(chunk);
    rest = rest.subspan(bytes);
  }
}

// Leaves other kinds of image to libpng, and damaged ones too, for it to say what is wrong.
bool DecodeIfPlain(Bytes file, png_structp png, png_infop info, Image& image) {
  const int color_type = png_get_color_type(png, info);
  if (color_type == PNG_COLOR_TYPE_PALETTE || color_type == PNG_COLOR_TYPE_GRAY_ALPHA ||
      png_get_bit_depth(png, info) != 8 || png_get_interlace_type(png, info) != PNG_INTERLACE_NONE ||
      png_get_valid(png, info, PNG_INFO_tRNS) != 0) {
    return false;
  }
  std::string stream;
  stream.reserve(file.size());
  bool intact = true;
  ForEachChunk(file, [&](const Chunk& chunk) {
    if (chunk.type() != "IDAT") return;
    intact = intact && chunk.IsIntact();
    stream += AsText(chunk.data());
  });
  return intact && DecodePlainPng(stream, png_get_channels(png, info), image);
}

struct Reading {
  Bytes rest;
  absl::Status failure;
  PixelBuffer rgba;
};

void Read(png_structp png, png_bytep out, size_t count) {
  Reading& reading = *static_cast<Reading*>(png_get_io_ptr(png));
  if (count > reading.rest.size()) {
    reading.failure = Truncated("PNG");
    png_longjmp(png, 1);
  }
  std::memcpy(out, reading.rest.data(), count);
  reading.rest = reading.rest.subspan(count);
}

void Fail(png_structp png, png_const_charp message) {
  static_cast<Reading*>(png_get_error_ptr(png))->failure = Corrupt("PNG", message);
  png_longjmp(png, 1);
}

// An error jumps out of this, so it owns nothing.
void ReadPixels(Bytes file, png_structp png, png_infop info, PixelBuffer& rgba, Image& image) {
  // Skips every optional chunk but tRNS, so that none is inflated or can fail.
  png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
  png_read_info(png, info);
  if (DecodeIfPlain(file, png, info, image)) return;
  png_set_expand(png);
  png_set_strip_16(png);
  png_set_gray_to_rgb(png);
  const int passes = png_set_interlace_handling(png);
  png_read_update_info(png, info);

  const bool has_alpha = png_get_channels(png, info) == 4;
  const auto [width, height] = image.size;
  // Interlacing comes back to each row; otherwise one row with alpha is enough.
  const size_t kept_rows = passes > 1 ? height : 1;
  if (has_alpha) rgba.resize(kept_rows * width * 4);
  for (int pass = 1; pass <= passes; ++pass) {
    for (int y = 0; y < height; ++y) {
      uint8_t* row = has_alpha ? &rgba[y % kept_rows * width * 4] : PixelAt(image, 0, y);
      png_read_row(png, row, nullptr);
      if (has_alpha && pass == passes) PutOnWhite(row, width, PixelAt(image, 0, y));
    }
  }
}

}  // namespace

absl::StatusOr<Header> MeasurePng(Bytes file) {
  if (file.size() < kSignatureBytes + 16) return Truncated("PNG");
  if (AsText(file).substr(kSignatureBytes + 4, 4) != "IHDR")
    return Corrupt("PNG", "it does not start with an IHDR chunk");
  Header header = {BigEndian(file, kSignatureBytes + 8, 4), BigEndian(file, kSignatureBytes + 12, 4)};
  // eXIf may follow the pixels, where libpng would find it only after inflating them.
  ForEachChunk(file, [&](const Chunk& chunk) {
    if (chunk.type() == "eXIf") header.orientation = ExifOrientation(chunk.data());
  });
  return header;
}

absl::Status DecodePng(Bytes file, Image& image) {
  Reading reading = {file};
  png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, &reading, Fail, [](png_structp, png_const_charp) {});
  png_infop info = png_create_info_struct(png);
  const absl::Cleanup destroy = [&] { png_destroy_read_struct(&png, &info, nullptr); };
  if (info == nullptr) return absl::ResourceExhaustedError("out of memory for the PNG decoder");
  png_set_read_fn(png, &reading, Read);
  if (setjmp(png_jmpbuf(png)) == 0) ReadPixels(file, png, info, reading.rgba, image);
  return reading.failure;
}

}  // namespace vlmc::image
