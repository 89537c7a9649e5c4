#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "runtime/video/ffmpeg.h"
#include "runtime/video/video.h"
#include "support/status.h"

namespace vlmc {
namespace {

constexpr char kEntries[] =
    "packet=pts_time,dts_time,duration_time,flags:stream=width,height:stream_side_data_list:format=format_"
    "name";
// For a file that gives no times at all.
constexpr double kDefaultFrameSeconds = 1.0 / 25;

struct Packet {
  std::optional<double> shown;
  std::optional<double> decoded;
  double duration = 0;
  bool key = false;
  bool hidden = false;  // Cut by an edit list.
};

std::optional<double> Number(std::string_view text) {
  double value = 0;
  return absl::SimpleAtod(text, &value) ? std::optional(value) : std::nullopt;
}

// What ffprobe prints.
struct Listing {
  std::vector<Packet> packets;  // In decoding order.
  std::optional<ImageSize> size;
  std::array<std::array<double, 2>, 2> matrix = {{{1, 0}, {0, 1}}};  // A stored (x, y) is shown at (x, y) * matrix.
  std::string format;
  bool container_crops = false;

  void AddLine(std::string_view line) {
    const auto [key, value] =
        std::pair<std::string_view, std::string_view>(absl::StrSplit(line, absl::ByAnyChar("=:")));
    if (key == "pts_time") packets.push_back({.shown = Number(value)});
    if (!packets.empty()) {
      if (key == "dts_time") packets.back().decoded = Number(value);
      if (key == "duration_time") packets.back().duration = Number(value).value_or(0);
      if (key == "flags") packets.back().key = absl::StrContains(value, 'K');
      if (key == "flags") packets.back().hidden = absl::StrContains(value, 'D');
    }
    if (key == "width") size = ImageSize{.width = static_cast<int>(Number(value).value_or(0))};
    if (key == "height" && size) size->height = static_cast<int>(Number(value).value_or(0));
    if (key == "crop_top") container_crops = true;
    if (key == "format_name") format = value;
    if (key == "00000000" || key == "00000001") {
      const std::pair<std::string_view, std::string_view> row = absl::StrSplit(value, ' ', absl::SkipEmpty());
      matrix[key.back() - '0'] = {Number(row.first).value_or(0), Number(row.second).value_or(0)};
    }
  }
};

absl::StatusOr<Listing> List(Ffmpeg& ffmpeg, const VideoLimits& limits) {
  Listing listing;
  std::string pending;
  const Ffmpeg::Call call = {
      .program = "ffprobe",
      // The capital leaves out cover art.
      .output_options = {"-select_streams", "V:0", "-show_entries", kEntries, "-of", "default=noprint_wrappers=1"}};
  RETURN_IF_ERROR(ffmpeg.Run(call, [&](std::string_view text) {
    pending += text;
    const size_t whole = pending.rfind('\n') + 1;
    for (const std::string_view line : absl::StrSplit(std::string_view(pending).substr(0, whole), '\n')) {
      listing.AddLine(line);
    }
    pending.erase(0, whole);
    if (std::ssize(listing.packets) <= limits.max_frames) return absl::OkStatus();
    return Invalid("the video has more than the limit of ", limits.max_frames, " frames; shorten it");
  }));
  return listing;
}

// A recording that starts in mid-stream opens with frames that refer to what it does not have.
void DropUndecodable(std::vector<Packet>& packets) {
  const auto first = std::ranges::find_if(packets, &Packet::key);
  if (first == packets.end()) return;
  const std::optional<double> start = first->shown;
  auto next = packets.erase(packets.begin(), first) + 1;
  for (; next != packets.end() && next->shown && next->shown < start; ++next) next->hidden = true;
}

// Not so in AVI and MPEG-PS, which leave times out, nor in recordings that were joined end to end.
bool HasUsableTimes(const Listing& listing) {
  const auto goes_back = [](const Packet& a, const Packet& b) { return b.decoded && b.decoded < a.decoded; };
  return listing.format != "avi" &&
         std::ranges::all_of(listing.packets, [](const Packet& p) { return p.shown.has_value(); }) &&
         std::ranges::adjacent_find(listing.packets, goes_back) == listing.packets.end();
}

// `frames` are in decoding order.
void TimeByCounting(const std::vector<Packet>& frames, VideoInfo& info) {
  double step = kDefaultFrameSeconds;
  for (size_t i = 0; i < frames.size(); ++i) {
    if (i + 1 < frames.size() && frames[i].decoded && frames[i + 1].decoded > frames[i].decoded) {
      step = *frames[i + 1].decoded - *frames[i].decoded;
    } else if (frames[i].duration > 0) {
      step = frames[i].duration;
    }
    info.frame_times.push_back(info.duration);
    info.duration += step;
  }
}

void TimeByStamps(std::vector<Packet> frames, VideoInfo& info) {
  std::ranges::stable_sort(frames, {}, &Packet::shown);
  frames.erase(std::ranges::unique(frames, {}, &Packet::shown).begin(), frames.end());
  const double start = *frames.front().shown;
  for (const Packet& frame : frames) info.frame_times.push_back(*frame.shown - start);
  const double last = info.frame_times.back();
  const double usual = last > 0 ? last / (info.frame_count() - 1) : kDefaultFrameSeconds;
  info.duration = last + (frames.back().duration > 0 ? frames.back().duration : usual);
  info.layout.start_time = start;
}

// Only containers with an index of keyframes land where they are told to.
void FindKeyframes(const Listing& listing, VideoInfo& info) {
  const bool matroska = listing.format.starts_with("matroska");
  if (!matroska && !listing.format.starts_with("mov")) return;
  for (const Packet& packet : listing.packets) {
    if (!packet.key || packet.hidden) continue;
    const int frame =
        std::ranges::lower_bound(info.frame_times, *packet.shown - *info.layout.start_time) - info.frame_times.begin();
    if (!info.layout.keyframes.empty() && frame <= info.layout.keyframes.back().frame) continue;
    info.layout.keyframes.push_back({.frame = frame, .seek_time = *packet.shown});
  }
  if (!matroska) return;
  // In Matroska with B-frames ffmpeg aims 3/23 s early, which would cost a whole group of frames.
  constexpr double kLateSeconds = 0.14;
  std::vector<VideoLayout::Keyframe>& keys = info.layout.keyframes;
  for (size_t i = 0; i < keys.size(); ++i) {
    if (i + 1 == keys.size() || keys[i + 1].seek_time > keys[i].seek_time + 2 * kLateSeconds) {
      keys[i].seek_time += kLateSeconds;
    }
  }
}

// To the nearest quarter turn.
void Orient(const Listing& listing, VideoInfo& info) {
  const auto& [x_to, y_to] = listing.matrix;
  VideoLayout& layout = info.layout;
  layout.transpose = std::abs(x_to[1]) > std::abs(x_to[0]);
  layout.flip_x = (layout.transpose ? y_to : x_to)[0] < 0;
  layout.flip_y = (layout.transpose ? x_to : y_to)[1] < 0;
  if (layout.transpose) std::swap(info.size.width, info.size.height);
}

}  // namespace

absl::StatusOr<VideoInfo> ProbeVideo(Bytes file, const VideoLimits& limits, const std::atomic<bool>* cancel) {
  Ffmpeg ffmpeg(limits, cancel);
  RETURN_IF_ERROR(ffmpeg.Open(file));
  ASSIGN_OR_RETURN(Listing listing, List(ffmpeg, limits));
  if (!listing.size) return Invalid("the file has no video stream");
  VideoInfo info{.size = *listing.size, .layout = {.container_crops = listing.container_crops}};
  if (info.size.pixels() > limits.max_frame_pixels) {
    return InContext(absl::StrCat(info.size.width, " x ", info.size.height), FramesTooLarge(limits));
  }
  DropUndecodable(listing.packets);
  std::vector<Packet> frames = listing.packets;
  std::erase_if(frames, [](const Packet& packet) { return packet.hidden; });
  if (frames.empty() || info.size.width <= 0 || info.size.height <= 0) {
    return Invalid("the video has no frame that can be decoded");
  }
  if (HasUsableTimes(listing)) {
    TimeByStamps(std::move(frames), info);
    FindKeyframes(listing, info);
  } else {
    TimeByCounting(frames, info);
  }
  Orient(listing, info);
  return info;
}

}  // namespace vlmc
