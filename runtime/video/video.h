#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/image/image.h"
#include "support/file.h"

namespace vlmc {

struct VideoLimits {
  int64_t max_frame_pixels = int64_t{8192} * 4352;  // 8K.
  // In the file, however few are read: over four hours at 60 frames a second.
  int max_frames = 1'000'000;
  // For each of ProbeVideo and ReadVideoFrames, the time in its callback included.
  std::chrono::milliseconds timeout = std::chrono::minutes(5);
};

// What ReadVideoFrames needs to find frames and set them upright.
struct VideoLayout {
  // A place to start decoding.
  struct Keyframe {
    int frame;
    double seek_time;
  };

  // The file's own time for the first frame. Unset if its times cannot tell frames apart, so that they are counted.
  std::optional<double> start_time;
  std::vector<Keyframe> keyframes;  // Ascending. Empty if the container cannot seek exactly.
  bool container_crops = false;
  // Applied in this order.
  bool transpose = false;
  bool flip_x = false;
  bool flip_y = false;
};

struct VideoInfo {
  ImageSize size;                   // Upright.
  std::vector<double> frame_times;  // In seconds from the first frame, ascending. Never empty.
  double duration = 0;              // In seconds, up to the end of the last frame. Positive.
  VideoLayout layout;

  int frame_count() const { return static_cast<int>(frame_times.size()); }
  // The mean, if the rate varies.
  double fps() const { return frame_count() / duration; }
};

// Both functions run FFmpeg's programs (4.4 or later) from PATH on the first video stream of an MP4, MOV, Matroska,
// WebM, AVI, MPEG-TS, MPEG-PS, FLV, Ogg, WMV or GIF file. They block, and are thread-safe. The errors are
// FailedPrecondition if FFmpeg is missing, Cancelled once `cancel` is set, DeadlineExceeded after the timeout, and
// InvalidArgument for a bad file.

// Reads the container's packets. FFmpeg may decode the first few to learn the size, if that is near the limit or below.
absl::StatusOr<VideoInfo> ProbeVideo(Bytes file, const VideoLimits& limits = {},
                                     const std::atomic<bool>* cancel = nullptr);

// Takes the frame that indices[position] names. An error ends the decoding and is returned.
using FrameSink = std::function<absl::Status(int position, const Image& frame)>;

// Hands `sink` one frame of `info.size` for each of `indices`, which ascend and may repeat. The calls come one at a
// time, from any thread and in any order. `info` is what ProbeVideo gave for this file. As in a player, a damaged frame
// is patched up or stood in for by its neighbour. In MP4, MOV, Matroska and WebM, long stretches between frames are
// skipped.
absl::Status ReadVideoFrames(Bytes file, const VideoInfo& info, std::span<const int> indices, const FrameSink& sink,
                             const VideoLimits& limits = {}, const std::atomic<bool>* cancel = nullptr);

}  // namespace vlmc
