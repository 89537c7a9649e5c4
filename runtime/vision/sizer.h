#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "plan/vision_generated.h"
#include "runtime/image/image.h"
#include "runtime/vision/visual.h"

namespace vlmc {

struct AreaLimits;

// Decides which frames a model sees, and at what size. Only Fit needs pixels, so limits are checked before decoding.
// An upper limit above what one vision job holds is lowered to that; a lower limit above it is refused.
class Sizer {
 public:
  static constexpr int64_t kMaxFrames = 768;

  // By default a video may fill nine tenths of `context_tokens`, or of 128000 if that is less.
  Sizer(const fb::VisionModel& model, int64_t max_patches, int64_t context_tokens);

  // The functions below check their options too. This is for a server's defaults, when it starts.
  absl::Status Check(const VisualOptions& options) const;

  absl::StatusOr<VisualSize> SizeImage(ImageSize original, const VisualOptions& options) const;

  // For a file of `frames` frames, `fps` a second.
  absl::StatusOr<FrameSampling> SampleFile(int64_t frames, double fps, const VisualOptions& options) const;
  // For frames given one by one: all of them, or an even spread if there are more than `max_frames`.
  absl::StatusOr<FrameSampling> SampleList(int64_t frames, const VisualOptions& options) const;
  // `original` is the size of the first frame.
  absl::StatusOr<VisualSize> SizeVideo(ImageSize original, const FrameSampling& sampling,
                                       const VisualOptions& options) const;

  // Resamples a decoded image or frame to `size.processed`, as the model's processor does. Call it once: with tiles,
  // the way leads through another size, even from that one.
  Image Fit(Image frame, const VisualSize& size, bool is_video) const;

 private:
  int64_t TokenSide() const { return int64_t{model_->patch_size()} * model_->merge_size(); }
  int64_t TokenPixels() const { return TokenSide() * TokenSide(); }
  int64_t MaxFrames(const VisualOptions& options) const;
  AreaLimits VideoLimits(const fb::AreaSizing& sizing, int64_t frames, const VisualOptions& options) const;
  VisualSize SizeByArea(ImageSize original, const AreaLimits& limits, int64_t slices,
                        const VisualOptions& options) const;

  const fb::VisionModel* model_;
  int64_t max_tokens_;  // Of one job.
  int64_t context_tokens_;
};

}  // namespace vlmc
