// Each format has two functions. `Measure` reads the header alone. `Decode` is given a file that `Measure` accepted and
// an image of the size that it found, and writes every pixel, as stored: before any EXIF orientation.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "runtime/image/image.h"
#include "support/status.h"

namespace vlmc::image {

struct Header {
  int64_t width = 0;
  int64_t height = 0;
  int orientation = 1;
};

absl::StatusOr<Header> MeasureJpeg(Bytes file);
absl::Status DecodeJpeg(Bytes file, Image& image);
// What DecodeJpeg tries first. False if the file is damaged, or is not one that threads can share.
bool DecodeJpegInBands(Bytes file, int threads, Image& image);

absl::StatusOr<Header> MeasurePng(Bytes file);
absl::Status DecodePng(Bytes file, Image& image);

absl::StatusOr<Header> MeasureWebp(Bytes file);
absl::Status DecodeWebp(Bytes file, Image& image);

absl::StatusOr<Header> MeasureGif(Bytes file);
absl::Status DecodeGif(Bytes file, Image& image);

absl::StatusOr<Header> MeasureBmp(Bytes file);
absl::Status DecodeBmp(Bytes file, Image& image);

inline absl::Status Truncated(std::string_view format) {
  return Invalid("the ", format, " image is truncated: its data ends early; send the whole file");
}

template <typename... Parts>
absl::Status Corrupt(std::string_view format, const Parts&... cause) {
  return Invalid("the ", format, " image is corrupt: ", cause...);
}

inline const uint8_t* DataOf(Bytes bytes) { return reinterpret_cast<const uint8_t*>(bytes.data()); }

// The unsigned integer in `count` bytes at `offset`. The caller has checked that they exist.
inline uint32_t BigEndian(Bytes bytes, size_t offset, int count) {
  uint32_t value = 0;
  for (int index = 0; index < count; ++index) value = value << 8 | DataOf(bytes)[offset + index];
  return value;
}
inline uint32_t LittleEndian(Bytes bytes, size_t offset, int count) {
  uint32_t value = 0;
  for (int index = count - 1; index >= 0; --index) value = value << 8 | DataOf(bytes)[offset + index];
  return value;
}

}  // namespace vlmc::image
