#include "runtime/image/image.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "runtime/image/formats.h"
#include "runtime/image/orientation.h"
#include "runtime/image/pixels.h"

namespace vlmc {
namespace image {
namespace {

using namespace std::string_view_literals;

// In a signature, '?' stands for any byte.
bool HasSignature(Bytes file, std::string_view signature) {
  return std::ranges::equal(signature, AsText(file).substr(0, signature.size()),
                            [](char expected, char found) { return expected == '?' || expected == found; });
}

struct Format {
  std::string_view name;
  std::string_view signature;
  absl::StatusOr<Header> (*measure)(Bytes);
  absl::Status (*decode)(Bytes, Image&);
};

constexpr Format kFormats[] = {
    {"JPEG", "\xFF\xD8\xFF", MeasureJpeg, DecodeJpeg},         {"PNG", "\x89PNG", MeasurePng, DecodePng},
    {"WebP", "RIFF????WEBP", MeasureWebp, DecodeWebp},         {"GIF", "GIF8?a", MeasureGif, DecodeGif},
    {"BMP", "BM?????????????\0\0\0"sv, MeasureBmp, DecodeBmp},
};

// What a file in none of our formats looks like.
std::string DescribeOther(Bytes file) {
  static constexpr std::pair<std::string_view, std::string_view> kSignatures[] = {
      {"????ftypavi", "an AVIF image"},
      {"????ftypmif1????avif", "an AVIF image"},
      {"????ftyphe", "a HEIC image"},
      {"????ftypmif1", "a HEIC image"},
      {"????ftyp", "an MP4 or QuickTime video"},
      {"II*\0"sv, "a TIFF image"},
      {"MM\0*"sv, "a TIFF image"},
      {"????JXL ", "a JPEG XL image"},
      {"\xFF\x0A", "a JPEG XL image"},
      {"????jP  ", "a JPEG 2000 image"},
      {"%PDF-", "a PDF document"},
  };
  for (const auto& [signature, description] : kSignatures) {
    if (HasSignature(file, signature)) return std::string(description);
  }
  // A page may hold an <svg> element, so it is looked for first.
  const std::string text = absl::AsciiStrToLower(AsText(file).substr(0, 1024));
  if (absl::StrContains(text, "<!doctype html") || absl::StrContains(text, "<html")) return "an HTML page";
  if (absl::StrContains(text, "<svg")) return "an SVG drawing";
  return absl::StrCat("data that starts with \"", absl::CHexEscape(AsText(file).substr(0, 12)), "\"");
}

struct Inspection {
  const Format* format;
  ImageSize stored_size;
  int orientation;
};

absl::StatusOr<Inspection> Inspect(Bytes file) {
  if (file.empty()) return Invalid("the image is empty: it has 0 bytes");
  const Format* format =
      std::ranges::find_if(kFormats, [&](const Format& known) { return HasSignature(file, known.signature); });
  if (format == std::end(kFormats)) {
    return Invalid("expected a JPEG, PNG, WebP, GIF or BMP image, but found ", DescribeOther(file),
                   "; send it in one of those formats");
  }
  ASSIGN_OR_RETURN(const Header header, format->measure(file));
  if (header.width <= 0 || header.height <= 0) {
    return Corrupt(format->name, "its size is ", header.width, " x ", header.height);
  }
  if (std::max(header.width, header.height) > kMaxImageSide || header.width * header.height > kMaxImagePixels) {
    return Invalid("the ", format->name, " image is too large: it is ", header.width, " x ", header.height,
                   ", and the limits are ", kMaxImagePixels, " pixels and ", kMaxImageSide, " a side; scale it down");
  }
  return Inspection{format, {static_cast<int>(header.width), static_cast<int>(header.height)}, header.orientation};
}

}  // namespace
}  // namespace image

absl::StatusOr<ImageSize> MeasureImage(Bytes file) {
  ASSIGN_OR_RETURN(const image::Inspection found, image::Inspect(file));
  return image::UprightSize(found.stored_size, found.orientation);
}

absl::StatusOr<Image> DecodeImage(Bytes file) {
  ASSIGN_OR_RETURN(const image::Inspection found, image::Inspect(file));
  const image::ImageInWork counted;
  Image stored = image::Uninitialized(found.stored_size);
  RETURN_IF_ERROR(found.format->decode(file, stored));
  return image::TurnUpright(std::move(stored), found.orientation);
}

}  // namespace vlmc
