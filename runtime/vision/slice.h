#pragma once

#include <cstdint>
#include <span>

#include "plan/vision_generated.h"
#include "runtime/image/image.h"
#include "support/digest.h"

namespace vlmc {

// What the tower attends over at once: an image, a tile, or consecutive frames of a video.
struct Slice {
  std::span<const Image> frames;  // If there are fewer than a patch has, the last one is repeated.
  int left = 0;                   // In pixels.
  int top = 0;
  int rows = 0;  // In tokens.
  int columns = 0;

  bool continues_video = false;  // Its positions count from where those of the slice before did.
  int64_t time = 0;              // Its position on the time axis, counted from there.
  int32_t first_token = 0;       // In the prompt.

  Digest digest{};            // Of its visual, and of which part of that it is.
  bool starts_piece = false;  // It shares no job with the slices before it.

  int64_t tokens() const { return int64_t{rows} * columns; }
};

inline int64_t TokenPatches(const fb::VisionModel& model) { return int64_t{model.merge_size()} * model.merge_size(); }

inline int64_t PatchBytes(const fb::VisionModel& model) {
  return int64_t{3} * model.patch_frames() * model.patch_size() * model.patch_size();
}

inline Filter ResamplingFilter(const fb::VisionModel& model) {
  return model.resampling() == fb::Resampling::Lanczos ? Filter::kLanczos : Filter::kBicubic;
}

// As in the towers' convolutions, pixels past the last whole patch are left out.
inline Slice WholeSlice(const fb::VisionModel& model, ImageSize size, std::span<const Image> frames = {}) {
  const int token_side = model.patch_size() * model.merge_size();
  return {.frames = frames, .rows = size.height / token_side, .columns = size.width / token_side};
}

}  // namespace vlmc
