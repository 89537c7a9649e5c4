#include "runtime/video/runs.h"

#include <algorithm>
#include <cstdint>

namespace vlmc {
namespace {

// Starting ffmpeg takes about as long as decoding this many pixels of H.264 on one core.
constexpr int64_t kProcessPixels = 25'000'000;
// What a frame costs however small it is.
constexpr int64_t kFramePixels = 20'000;

}  // namespace

std::vector<DecodingRun> PlanRuns(const VideoInfo& info, std::span<const int> indices) {
  const std::vector<VideoLayout::Keyframe>& keyframes = info.layout.keyframes;
  std::vector<DecodingRun> runs;
  int previous = -1;
  for (const int frame : indices) {
    if (frame == previous) continue;
    const auto after = std::ranges::upper_bound(keyframes, frame, {}, &VideoLayout::Keyframe::frame);
    const VideoLayout::Keyframe key = after == keyframes.begin() ? VideoLayout::Keyframe{} : after[-1];
    const int64_t saved = (key.frame - previous - 1) * (info.size.pixels() + kFramePixels);
    if (runs.empty() || saved > kProcessPixels || runs.back().frames.size() == kMaxRunFrames) {
      runs.push_back({.seek_time = key.frame > 0 ? std::optional(key.seek_time) : std::nullopt});
    }
    runs.back().frames.push_back(frame);
    previous = frame;
  }
  return runs;
}

}  // namespace vlmc
