#include "runtime/video/ffmpeg.h"

#include <algorithm>
#include <climits>
#include <string_view>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "support/status.h"

namespace vlmc {
namespace {

// Opening this gives each process its own offset. Unlike a pipe it can seek, to the index at the end of an MP4.
constexpr char kInput[] = "file:/proc/self/fd/0";
// None of these opens another file or a URL, as playlists do. MOV's external tracks are off unless asked for.
constexpr char kFormats[] = "mov,matroska,avi,mpegts,mpeg,flv,ogg,asf,gif";

// FFmpeg's first complaint, without the "[h264 @ 0x5581]" before it.
std::string FirstLine(std::string_view errors) {
  constexpr size_t kMaxBytes = 200;
  std::string_view line = errors.substr(0, errors.find('\n'));
  while (line.starts_with('[') && absl::StrContains(line, "] ")) line.remove_prefix(line.find("] ") + 2);
  if (line.empty()) return "FFmpeg stopped without giving a reason";
  return absl::CHexEscape(absl::StrReplaceAll(line.substr(0, kMaxBytes), {{absl::StrCat(kInput, ": "), ""}}));
}

}  // namespace

absl::Status FramesTooLarge(const VideoLimits& limits) {
  return Invalid("the video's frames are over the limit of ", limits.max_frame_pixels, " pixels; shrink it");
}

absl::Status Ffmpeg::Open(Bytes file) {
  if (file.empty()) return Invalid("the video is empty");
  return OpenMemoryFile(file, file_);
}

absl::Status Ffmpeg::Check() {
  if (cancel_ != nullptr && *cancel_) return absl::CancelledError("reading the video was cancelled");
  if (std::chrono::steady_clock::now() >= deadline_) {
    return absl::DeadlineExceededError(absl::StrCat("reading the video took longer than the limit of ",
                                                    limits_.timeout.count() / 1e3, " s; shorten or shrink it"));
  }
  const std::lock_guard lock(mutex_);
  return failure_;
}

absl::Status Ffmpeg::Judge(const Exit& exit) const {
  if (!exit.found) {
    return absl::FailedPreconditionError(
        "video files need ffmpeg and ffprobe on PATH; install FFmpeg where vlmrun runs, or send the video as frames");
  }
  // FFmpeg may carry on after these, with a part of the video.
  if (absl::StrContains(exit.errors, "max pixel count")) return FramesTooLarge(limits_);
  if (absl::StrContains(exit.errors, "partial file") || absl::StrContains(exit.errors, "moov atom not found")) {
    return Invalid("the video file is cut short");
  }
  if (exit.success) return absl::OkStatus();
  if (absl::StrContains(exit.errors, "not on whitelist")) {
    return Invalid("expected a video in MP4, MOV, Matroska, WebM, AVI, MPEG-TS, MPEG-PS, FLV, Ogg, WMV or GIF; ",
                   "playlists and still images are not read");
  }
  return Invalid("cannot decode the video: ", FirstLine(exit.errors));
}

absl::Status Ffmpeg::Run(const Call& call, OutputSink output) {
  // Decoders count the padding of their buffers too.
  const int64_t max_pixels = std::min<int64_t>(limits_.max_frame_pixels * 9 / 8 + (1 << 16), INT_MAX);
  std::vector<std::string> arguments = {call.program, "-v", "error", "-max_pixels", absl::StrCat(max_pixels)};
  arguments.insert(arguments.end(), call.input_options.begin(), call.input_options.end());
  arguments.insert(arguments.end(), {"-protocol_whitelist", "file", "-format_whitelist", kFormats, "-i", kInput});
  arguments.insert(arguments.end(), call.output_options.begin(), call.output_options.end());
  const absl::StatusOr<Exit> exit = RunCommand(arguments, file_, [this] { return Check(); }, output);
  const std::lock_guard lock(mutex_);
  failure_.Update(exit.ok() ? Judge(*exit) : exit.status());
  return failure_;
}

}  // namespace vlmc
