#include "runtime/vision/slicing.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace vlmc {
namespace {

// British style, for a number from 1 to 999.
std::string InWords(size_t number) {
  static constexpr std::array kUnits = {
      "",    "one",    "two",    "three",    "four",     "five",    "six",     "seven",     "eight",    "nine",
      "ten", "eleven", "twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen"};
  static constexpr std::array kTens = {"twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"};
  std::string words;
  if (number >= 100) words = absl::StrCat(kUnits[number / 100], " hundred", number % 100 > 0 ? " and " : "");
  number %= 100;
  if (number < kUnits.size()) return words + kUnits[number];
  return absl::StrCat(words, kTens[number / 10 - 2], number % 10 > 0 ? "-" : "", kUnits[number % 10]);
}

// As Python prints a timedelta.
std::string Duration(int64_t seconds) {
  const int64_t days = seconds / 86400;
  return absl::StrCat(days == 0 ? "" : absl::StrCat(days, days == 1 ? " day, " : " days, "),
                      absl::StrFormat("%d:%02d:%02d", seconds / 3600 % 24, seconds / 60 % 60, seconds % 60));
}

double SourceSeconds(const FrameSampling& video, size_t frame) {
  return static_cast<double>(video.indices[frame]) / video.source_fps;
}

void AppendWholeTile(const fb::VisionModel& model, const Markers& markers, const Image& tile, SlicedPrompt& prompt) {
  absl::StrAppend(&prompt.text, markers.start(), Markers::kWholeImage, markers.image(), markers.end());
  prompt.slices.push_back(WholeSlice(model, tile.size, {&tile, 1}));
}

void AppendTiledImage(const fb::VisionModel& model, const Markers& markers, std::vector<Image>& images,
                      SlicedPrompt& prompt) {
  const int edge = model.sizing_as_TileSizing()->tile_edge();
  const ImageSize tile = {.width = edge, .height = edge};
  const ImageSize size = images.front().size;
  if (size != tile) {
    images.push_back(Resize(images.front(), tile, ResamplingFilter(model)));
    for (int row = 0; row < size.height / edge; ++row) {
      for (int column = 0; column < size.width / edge; ++column) {
        absl::StrAppend(&prompt.text, markers.start(), Markers::Tile(row, column), markers.image());
        Slice& slice = prompt.slices.emplace_back(WholeSlice(model, tile, std::span(images).first(1)));
        slice.left = column * edge;
        slice.top = row * edge;
      }
      prompt.text += '\n';
    }
    prompt.text += '\n';
  }
  AppendWholeTile(model, markers, images.back(), prompt);
}

// The wording is what SmolVLM was trained on.
void AppendTiledVideo(const fb::VisionModel& model, const Markers& markers, std::span<const Image> frames,
                      const FrameSampling& video, SlicedPrompt& prompt) {
  const auto seconds = static_cast<int64_t>(static_cast<double>(video.source_frames) / video.source_fps);
  absl::StrAppend(&prompt.text, "You are provided the following series of ", InWords(frames.size()), " frames from a ",
                  Duration(seconds), " [H:MM:SS] video.\n");
  for (size_t frame = 0; frame < frames.size(); ++frame) {
    const auto time = static_cast<int64_t>(SourceSeconds(video, frame));
    absl::StrAppendFormat(&prompt.text, "\nFrame from %02d:%02d:", time / 60, time % 60);
    AppendWholeTile(model, markers, frames[frame], prompt);
  }
  prompt.text += "\n\n";
}

int64_t TimePosition(const fb::VisionModel& model, const FrameSampling& video, size_t slice) {
  if (model.video_time() == fb::VideoTime::Slices) return static_cast<int64_t>(slice);
  const double sampled_fps =
      static_cast<double>(video.indices.size()) / static_cast<double>(video.source_frames) * video.source_fps;
  // In single precision, as the model's own code has it: that decides the cases next to a whole number.
  const auto slice_seconds = static_cast<float>(model.patch_frames() / sampled_fps);
  return static_cast<int64_t>(static_cast<float>(slice) * slice_seconds * model.tokens_per_second());
}

void AppendVideo(const fb::VisionModel& model, const Markers& markers, std::span<const Image> frames,
                 const FrameSampling& video, SlicedPrompt& prompt) {
  const size_t step = model.patch_frames();
  for (size_t first = 0; first < frames.size(); first += step) {
    const size_t count = std::min(step, frames.size() - first);
    Slice& slice = prompt.slices.emplace_back(WholeSlice(model, frames[first].size, frames.subspan(first, count)));
    if (model.video_time() == fb::VideoTime::Timestamps) {
      const double seconds = (SourceSeconds(video, first) + SourceSeconds(video, first + count - 1)) / 2;
      absl::StrAppendFormat(&prompt.text, "<%.1f seconds>%s%s%s", seconds, markers.start(), markers.video(),
                            markers.end());
    } else {
      prompt.text += markers.video();
      slice.continues_video = first > 0;
      slice.time = TimePosition(model, video, first / step);
    }
  }
}

}  // namespace

void AppendVisual(const fb::VisionModel& model, const Markers& markers, Visual& visual, SlicedPrompt& prompt) {
  const bool tiled = model.sizing_as_TileSizing() != nullptr;
  if (visual.video) {
    (tiled ? AppendTiledVideo : AppendVideo)(model, markers, visual.frames, *visual.video, prompt);
  } else if (tiled) {
    AppendTiledImage(model, markers, visual.frames, prompt);
  } else {
    prompt.text += markers.image();
    prompt.slices.push_back(WholeSlice(model, visual.size.processed, visual.frames));
  }
}

}  // namespace vlmc
