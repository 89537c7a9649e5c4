// The kind of PNG that screenshots and pages come in: 8-bit grey, RGB or RGBA, not interlaced. libpng undoes filters a
// byte at a time on one thread, which takes longer than inflating.
#pragma once

#include <string_view>

#include "runtime/image/image.h"

namespace vlmc::image {

// `stream` is the data of the IDAT chunks, joined. Returns false if it is anything but the rows of `image`.
bool DecodePlainPng(std::string_view stream, int channels, Image& image);

}  // namespace vlmc::image
