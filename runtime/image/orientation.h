#pragma once

#include <string_view>

#include "runtime/image/image.h"

namespace vlmc::image {

// Precedes EXIF data in a JPEG file, and by mistake in some others.
inline constexpr std::string_view kExifPrefix{"Exif\0\0", 6};

// The orientation in EXIF data, from 1 to 8. Missing or malformed data gives 1, which is upright.
int ExifOrientation(Bytes exif);

ImageSize UprightSize(ImageSize stored, int orientation);
Image TurnUpright(Image stored, int orientation);

}  // namespace vlmc::image
