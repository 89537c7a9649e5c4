#include "runtime/vision/patches.h"

#include <algorithm>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/vision/patches.cc"
#include "hwy/foreach_target.h"

#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace vlmc::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Writes `width` bytes to each of three planes that are `plane_bytes` apart.
void SplitChannels(const uint8_t* rgb, int64_t width, uint8_t* planes, int64_t plane_bytes) {
  const hn::CappedTag<uint8_t, 32> tag;
  const auto lanes = static_cast<int64_t>(hn::Lanes(tag));
  if (width < lanes) {
    for (int64_t index = 0; index < 3 * width; ++index) planes[index % 3 * plane_bytes + index / 3] = rgb[index];
    return;
  }
  for (int64_t next = 0; next < width; next += lanes) {
    const int64_t x = std::min(next, width - lanes);  // The last vector overlaps the one before.
    hn::Vec<decltype(tag)> red;
    hn::Vec<decltype(tag)> green;
    hn::Vec<decltype(tag)> blue;
    hn::LoadInterleaved3(tag, rgb + 3 * x, red, green, blue);
    hn::StoreU(red, tag, planes + x);
    hn::StoreU(green, tag, planes + plane_bytes + x);
    hn::StoreU(blue, tag, planes + 2 * plane_bytes + x);
  }
}

}  // namespace
}  // namespace vlmc::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace vlmc {
namespace {

HWY_EXPORT(SplitChannels);

constexpr int64_t kChunk = 16;

// Packs a square's lines one after another. Where it can, it moves a line as one vector, and what that writes past the
// line is overwritten by the next. It writes nothing at or past `end`, which is another thread's.
void PackSquare(const uint8_t* from, int64_t stride, int64_t side, uint8_t* to, const uint8_t* end) {
  int64_t whole_vectors = side > kChunk ? 0 : side;
  while (whole_vectors > 0 && (whole_vectors - 1) * side + kChunk > end - to) --whole_vectors;
  int64_t y = 0;
#pragma GCC unroll 4
  for (; y < whole_vectors; ++y) std::memcpy(to + y * side, from + y * stride, kChunk);
  for (; y < side; ++y) std::memcpy(to + y * side, from + y * stride, side);
}

}  // namespace

void PatchCutter::CutRow(const Slice& slice, int row, std::span<const int32_t> places, std::span<uint8_t> pixels) {
  const int64_t side = model_->patch_size();
  const int64_t merge = model_->merge_size();
  const int64_t patch_frames = model_->patch_frames();
  const int64_t height = side * merge;
  const int64_t width = height * slice.columns;
  const int64_t plane_bytes = height * width;
  const int64_t frames = std::ssize(slice.frames);

  planes_.resize(frames * 3 * plane_bytes + kChunk);
  uint8_t* const planes = planes_.data();
  for (int64_t frame = 0; frame < frames; ++frame) {
    const Image& image = slice.frames[frame];
    for (int64_t y = 0; y < height; ++y) {
      const uint8_t* line = &image.rgb[3 * ((slice.top + row * height + y) * image.size.width + slice.left)];
      HWY_DYNAMIC_DISPATCH(SplitChannels)(line, width, planes + frame * 3 * plane_bytes + y * width, plane_bytes);
    }
  }

  const int64_t token_bytes = TokenPatches(*model_) * PatchBytes(*model_);
  for (int64_t column = 0; column < slice.columns; ++column) {
    uint8_t* to = &pixels[places[column] * token_bytes];
    const uint8_t* const end = to + token_bytes;
    for (int64_t down = 0; down < merge; ++down) {
      for (int64_t across = 0; across < merge; ++across) {
        const uint8_t* corner = planes + down * side * width + (column * merge + across) * side;
        for (int64_t channel = 0; channel < 3; ++channel) {
          for (int64_t time = 0; time < patch_frames; ++time, to += side * side) {
            PackSquare(corner + (std::min(time, frames - 1) * 3 + channel) * plane_bytes, width, side, to, end);
          }
        }
      }
    }
  }
}

}  // namespace vlmc
#endif
