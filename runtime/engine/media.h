#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/engine/stage_times.h"
#include "runtime/vision/sizer.h"

namespace vlmc {

// Of one prompt's images and frames, at their original sizes. They are shrunk one by one, so this bounds time.
inline constexpr int64_t kMaxDecodedPixels = int64_t{1} << 33;

// An image or video as its user gave it.
struct Media {
  enum class Kind : uint8_t { kImage, kVideoFile, kFrames };

  std::string name;  // For errors: a request's field, or a path.
  Kind kind = Kind::kImage;
  std::vector<std::string> files;  // The contents of one, or of one for each frame.
  VisualOptions options;
};

// Makes `status` concern one of the files of `media`, and the fault of whoever sent it unless it is ours.
absl::Status InMedia(const Media& media, size_t file, const absl::Status& status);

// Turns files into the pixels that a model sees, on all processors. It reads every header first, and decodes nothing
// if the pixels pass the limit above or the tokens fill `context`.
absl::StatusOr<std::vector<Visual>> DecodeMedia(const Sizer& sizer, std::span<const Media> media, int context,
                                                StageTimes& times, const std::atomic<bool>* cancel);

}  // namespace vlmc
