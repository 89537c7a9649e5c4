#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "runtime/image/image.h"
#include "support/digest.h"

namespace vlmc {

// What a request or the server asks for. What is unset comes from the model. A model that cuts tiles has no use for the
// three pixel limits.
struct VisualOptions {
  std::optional<int64_t> min_pixels;    // Of an image, or of one frame.
  std::optional<int64_t> max_pixels;    // Likewise.
  std::optional<int64_t> total_pixels;  // Of a video, counting one frame of each slice.
  std::optional<double> fps;            // How often to sample a file. For a list of frames, the rate that they have.
  std::optional<int64_t> max_frames;
  bool low_detail = false;  // At most kLowDetailTokens for an image or slice, or one tile.
};

inline constexpr int kLowDetailTokens = 256;

// The frames to take from a video.
struct FrameSampling {
  std::vector<int64_t> indices;  // Ascending, without repeats.
  double source_fps = 0;         // Frame i of the source is at i / source_fps seconds.
  int64_t source_frames = 0;
};

struct VisualSize {
  ImageSize original;
  ImageSize processed;  // Of one frame. With tiles, of all the tiles together.
  int64_t tokens = 0;   // Those that the tower fills. The text around them adds a few.
};

// One image or video of a prompt.
struct Visual {
  VisualSize size;                     // From Sizer::SizeImage or Sizer::SizeVideo.
  std::optional<FrameSampling> video;  // Unset for an image.
  // The image, or a frame for each of `video->indices`. Each has been through Sizer::Fit.
  std::vector<Image> frames;
  Digest source{};  // Of the files that the frames were read from. Caches take equal sources for equal pixels.
};

}  // namespace vlmc
