#include "runtime/vision/sizer.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "runtime/vision/geometry.h"
#include "runtime/vision/slice.h"
#include "support/math.h"
#include "support/status.h"

namespace vlmc {
namespace {

constexpr int kMaxAspectRatio = 200;
constexpr double kMinFps = 0.001;
constexpr double kMaxFps = 1000;
constexpr double kMaxVideoSeconds = 1e6;

// The defaults of Qwen's video processors.
constexpr double kDefaultFps = 2;
constexpr double kMinSampledFrames = 4;
constexpr double kFloorMargin = 1.05;  // Sharing a budget leaves a frame at least this many times its minimum.
constexpr int64_t kMaxVideoContext = 128000;
constexpr double kVideoShareOfContext = 0.9;

double ValueOr(std::optional<int64_t> option, double fallback) {
  return option ? static_cast<double>(*option) : fallback;
}

// Where the two limits cross, the one that was asked for holds, or else the upper one.
AreaLimits Reconcile(AreaLimits limits, const VisualOptions& options) {
  if (options.min_pixels) limits.max = std::max(limits.max, limits.min);
  limits.min = std::min(limits.min, limits.max);
  return limits;
}

absl::Status CheckPixels(ImageSize size) {
  if (size.width > 0 && size.height > 0 && size.pixels() <= kMaxImagePixels) return absl::OkStatus();
  return Invalid("the size is ", size.width, " x ", size.height, ", but it must have 1 to ", kMaxImagePixels,
                 " pixels");
}

absl::Status CheckAspect(ImageSize size) {
  if (std::max(size.width, size.height) <= int64_t{kMaxAspectRatio} * std::min(size.width, size.height)) {
    return absl::OkStatus();
  }
  return Invalid("the size is ", size.width, " x ", size.height, ", but one side may be at most ", kMaxAspectRatio,
                 " times the other; crop or pad it");
}

// `count` indices from `first` to `last`, both included, as numpy's linspace spaces them.
std::vector<int64_t> Spread(int64_t first, int64_t last, int64_t count, double (*round)(double)) {
  std::vector<int64_t> indices = {first};
  for (int64_t index = 1; index < count; ++index) {
    const double step = static_cast<double>(last - first) / static_cast<double>(count - 1);
    const double place = static_cast<double>(index) * step + static_cast<double>(first);
    const int64_t frame = index == count - 1 ? last : static_cast<int64_t>(round(place));
    if (frame != indices.back()) indices.push_back(frame);
  }
  return indices;
}

}  // namespace

Sizer::Sizer(const fb::VisionModel& model, int64_t max_patches, int64_t context_tokens)
    : model_(&model),
      max_tokens_(max_patches / TokenPatches(model)),
      context_tokens_(std::min(context_tokens, kMaxVideoContext)) {}

absl::Status Sizer::Check(const VisualOptions& options) const {
  for (const auto& [name, value] : {std::pair{"min_pixels", options.min_pixels},
                                    {"max_pixels", options.max_pixels},
                                    {"total_pixels", options.total_pixels},
                                    {"max_frames", options.max_frames}}) {
    if (value && *value < 1) return Invalid(name, " must be positive, but it is ", *value);
  }
  if (options.fps && (std::isnan(*options.fps) || *options.fps < kMinFps || *options.fps > kMaxFps)) {
    return Invalid("fps must be between ", kMinFps, " and ", kMaxFps, ", but it is ", *options.fps);
  }
  if (options.max_frames && *options.max_frames > kMaxFrames) {
    return Invalid("max_frames must be at most ", kMaxFrames, ", but it is ", *options.max_frames);
  }
  if (!options.min_pixels) return absl::OkStatus();
  if (options.max_pixels && *options.min_pixels > *options.max_pixels) {
    return Invalid("min_pixels is ", *options.min_pixels, ", which is more than max_pixels, ", *options.max_pixels);
  }
  if (model_->sizing_as_AreaSizing() != nullptr && *options.min_pixels > max_tokens_ * TokenPixels()) {
    return Invalid("min_pixels is ", *options.min_pixels, ", but this plan takes at most ", max_tokens_ * TokenPixels(),
                   " pixels an image; lower it, or compile with a larger --max-pixels");
  }
  return absl::OkStatus();
}

VisualSize Sizer::SizeByArea(ImageSize original, const AreaLimits& limits, int64_t slices,
                             const VisualOptions& options) const {
  const int64_t most_tokens = options.low_detail ? std::min<int64_t>(kLowDetailTokens, max_tokens_) : max_tokens_;
  ImageSize processed = FitArea(original, TokenSide(), Reconcile(limits, options));
  if (processed.pixels() > most_tokens * TokenPixels()) processed = FillSquares(original, TokenSide(), most_tokens);
  return VisualSize{
      .original = original, .processed = processed, .tokens = slices * processed.pixels() / TokenPixels()};
}

absl::StatusOr<VisualSize> Sizer::SizeImage(ImageSize original, const VisualOptions& options) const {
  RETURN_IF_ERROR(Check(options));
  RETURN_IF_ERROR(CheckPixels(original));
  if (const fb::AreaSizing* sizing = model_->sizing_as_AreaSizing()) {
    RETURN_IF_ERROR(CheckAspect(original));
    const AreaLimits limits = {.min = ValueOr(options.min_pixels, static_cast<double>(sizing->min_pixels())),
                               .max = ValueOr(options.max_pixels, static_cast<double>(sizing->max_pixels()))};
    return SizeByArea(original, limits, /*slices=*/1, options);
  }
  const fb::TileSizing& sizing = *model_->sizing_as_TileSizing();
  const ImageSize tile = {.width = sizing.tile_edge(), .height = sizing.tile_edge()};
  const ImageSize processed = sizing.splits() && !options.low_detail
                                  ? FitTiles(FitLongEdge(original, sizing.longest_edge()), sizing.tile_edge())
                                  : tile;
  const int64_t tiles = processed == tile ? 1 : processed.pixels() / tile.pixels() + 1;
  return VisualSize{.original = original, .processed = processed, .tokens = tiles * WholeSlice(*model_, tile).tokens()};
}

int64_t Sizer::MaxFrames(const VisualOptions& options) const {
  const fb::TileSizing* tiles = model_->sizing_as_TileSizing();
  return options.max_frames.value_or(tiles != nullptr ? std::min<int64_t>(tiles->video_max_frames(), kMaxFrames)
                                                      : kMaxFrames);
}

absl::StatusOr<FrameSampling> Sizer::SampleFile(int64_t frames, double fps, const VisualOptions& options) const {
  RETURN_IF_ERROR(Check(options));
  const double seconds = static_cast<double>(frames) / fps;
  if (frames < 1 || std::isnan(seconds) || seconds <= 0 || seconds > kMaxVideoSeconds) {
    return Invalid("the video has ", frames, " frames at ", fps,
                   " a second, but it must have a frame and last at most ", static_cast<int64_t>(kMaxVideoSeconds),
                   " seconds");
  }
  FrameSampling sampling = {.source_fps = fps, .source_frames = frames};
  const auto most = static_cast<double>(MaxFrames(options));
  if (const fb::TileSizing* tiles = model_->sizing_as_TileSizing()) {
    const double rate = options.fps.value_or(tiles->video_fps());
    const auto count = static_cast<int64_t>(std::clamp(std::nearbyint(rate * seconds), 1.0, most));
    // SmolVLM leaves out the first and last second of a long video.
    const auto first = static_cast<int64_t>(std::min(fps, static_cast<double>(frames)));
    const auto last = static_cast<int64_t>(std::max(static_cast<double>(frames) - fps, 0.0));
    const bool trims = seconds - 2 > most * rate && first < last;
    sampling.indices = trims ? Spread(first, last, count, std::floor) : Spread(0, frames - 1, count, std::floor);
    return sampling;
  }
  const double wanted = std::max(seconds * options.fps.value_or(kDefaultFps), kMinSampledFrames);
  auto count = static_cast<int64_t>(std::min({wanted, most, static_cast<double>(frames)}));
  if (model_->video_time() == fb::VideoTime::Timestamps) {
    sampling.indices = Spread(0, frames - 1, count, std::nearbyint);
    return sampling;
  }
  // Without timestamps, a model takes the frames to be whole slices at a steady rate.
  if (count > model_->patch_frames()) count -= count % model_->patch_frames();
  for (int64_t index = 0; index < count; ++index) sampling.indices.push_back(index * frames / count);
  return sampling;
}

absl::StatusOr<FrameSampling> Sizer::SampleList(int64_t frames, const VisualOptions& options) const {
  RETURN_IF_ERROR(Check(options));
  if (frames < 1) return Invalid("the video has no frames");
  const fb::TileSizing* tiles = model_->sizing_as_TileSizing();
  return FrameSampling{.indices = Spread(0, frames - 1, std::min(frames, MaxFrames(options)), std::nearbyint),
                       .source_fps = options.fps.value_or(tiles != nullptr ? tiles->video_fps() : kDefaultFps),
                       .source_frames = frames};
}

AreaLimits Sizer::VideoLimits(const fb::AreaSizing& sizing, int64_t frames, const VisualOptions& options) const {
  const auto model_min = static_cast<double>(sizing.video_min_pixels());
  const auto model_max = static_cast<double>(sizing.video_max_pixels());
  const double total =
      ValueOr(options.total_pixels, static_cast<double>(context_tokens_ * TokenPixels()) * kVideoShareOfContext);
  const double share = std::max(1.0, std::floor(total / static_cast<double>(CeilDiv(frames, model_->patch_frames()))));
  if (!sizing.video_limits_span_frames()) {
    const double min = ValueOr(options.min_pixels, model_min);
    const double max = std::max(share, std::floor(min * kFloorMargin));
    return {.min = min, .max = std::min(max, ValueOr(options.max_pixels, model_max))};
  }
  const double slice_frames = model_->patch_frames();
  const double count = std::max(static_cast<double>(frames), slice_frames);
  if (options.min_pixels || options.max_pixels || options.total_pixels || share * count < model_max) {
    const double max = options.total_pixels ? share : std::min(share, model_max / count);
    return {.min = ValueOr(options.min_pixels, model_min / count),
            .max = std::min(max, ValueOr(options.max_pixels, max))};
  }
  return {.min = model_min,
          .max = model_max,
          .frames = count,
          .rounded_frames = std::nearbyint(count / slice_frames) * slice_frames};
}

absl::StatusOr<VisualSize> Sizer::SizeVideo(ImageSize original, const FrameSampling& sampling,
                                            const VisualOptions& options) const {
  RETURN_IF_ERROR(Check(options));
  RETURN_IF_ERROR(CheckPixels(original));
  const int64_t frames = std::ssize(sampling.indices);
  if (frames < 1) return Invalid("the video has no frames");
  const int64_t slices = CeilDiv(frames, model_->patch_frames());
  if (const fb::TileSizing* tiles = model_->sizing_as_TileSizing()) {
    const ImageSize tile = {.width = tiles->tile_edge(), .height = tiles->tile_edge()};
    return VisualSize{.original = original, .processed = tile, .tokens = slices * WholeSlice(*model_, tile).tokens()};
  }
  RETURN_IF_ERROR(CheckAspect(original));
  const fb::AreaSizing& sizing = *model_->sizing_as_AreaSizing();
  const ImageSize start = sizing.video_limits_span_frames() ? LiftShortEdge(original, TokenSide()) : original;
  VisualSize size = SizeByArea(start, VideoLimits(sizing, frames, options), slices, options);
  size.original = original;
  return size;
}

Image Sizer::Fit(Image frame, const VisualSize& size, bool is_video) const {
  const auto resize = [&](ImageSize to) {
    if (frame.size != to) frame = Resize(frame, to, ResamplingFilter(*model_));
  };
  if (const fb::TileSizing* tiles = model_->sizing_as_TileSizing()) {
    resize(FitLongEdge(frame.size,
                       is_video ? std::min(tiles->video_longest_edge(), kMaxLongEdge) : tiles->longest_edge()));
  }
  resize(size.processed);
  return frame;
}

}  // namespace vlmc
