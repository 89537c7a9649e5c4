#include <algorithm>
#include <cstring>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_format.h"
#include "runtime/video/ffmpeg.h"
#include "runtime/video/runs.h"
#include "runtime/video/video.h"
#include "support/parallel.h"
#include "support/status.h"

namespace vlmc {
namespace {

// Each holds a decoder's reference frames.
constexpr int kMaxProcesses = 8;
// Past this, H.264 gains little from threads, and each holds a frame.
constexpr int kMaxThreads = 16;
// A recording that was stopped abruptly ends in up to this many packets that give no frame.
constexpr int kMaxLostFrames = 16;

// An expression that holds for this frame and those before it. T is a frame's time, and N its number.
std::string UpTo(const VideoInfo& info, int frame) {
  if (!info.layout.start_time) return absl::StrCat("lte(N,", frame, ")");
  const double end = frame + 1 < info.frame_count() ? info.frame_times[frame + 1] : info.duration;
  return absl::StrFormat("lt(T,%.7f)", *info.layout.start_time + (info.frame_times[frame] + end) / 2);
}

// A binary search for the first of `frames` that the current frame is not past, whose result is from `low` to `high`.
std::string Slot(const VideoInfo& info, std::span<const int> frames, size_t low, size_t high) {
  if (low == high) return absl::StrCat(low);
  const size_t middle = (low + high) / 2;
  return absl::StrCat("if(", UpTo(info, frames[middle]), ",", Slot(info, frames, low, middle), ",",
                      Slot(info, frames, middle + 1, high), ")");
}

// Moves each frame to the second that is its slot, of which `fps` keeps the last. So the nth output is what a player
// shows at the nth wanted frame, even if a frame fails to decode. The added quarter makes the end of the file round up
// and release the last frame. Only the frames that are kept are converted and turned.
std::string Filters(const VideoInfo& info, std::span<const int> frames) {
  const VideoLayout& layout = info.layout;
  ImageSize stored = info.size;
  if (layout.transpose) std::swap(stored.width, stored.height);
  return absl::StrCat("settb=AVTB,setpts='(", Slot(info, frames, 0, frames.size()),
                      "+0.25)/TB',fps=1:start_time=0:eof_action=pass,scale=", stored.width, ":", stored.height,
                      ",format=rgb24", layout.transpose ? ",transpose=cclock_flip" : "", layout.flip_x ? ",hflip" : "",
                      layout.flip_y ? ",vflip" : "");
}

Ffmpeg::Call DecodingCall(const VideoInfo& info, const DecodingRun& run, int threads) {
  Ffmpeg::Call call = {
      .program = "ffmpeg",
      // Without -reinit_filter, a change of size in mid-stream would make the filters lose their place.
      .input_options = {"-nostdin", "-copyts", "-noautorotate", "-reinit_filter", "0", "-threads",
                        absl::StrCat(threads), "-filter_threads", absl::StrCat(threads)},
      .output_options = {"-map", "0:V:0", "-vf", Filters(info, run.frames), "-frames:v",
                         absl::StrCat(run.frames.size()), "-threads", "1", "-f", "rawvideo", "pipe:1"}};
  // Frames keep their stored size. Only an FFmpeg that reports such a crop has this setting.
  if (info.layout.container_crops) call.input_options.insert(call.input_options.end(), {"-apply_cropping", "codec"});
  if (run.seek_time) {
    call.input_options.insert(call.input_options.end(), {"-noaccurate_seek", "-seek_timestamp", "1", "-ss",
                                                         absl::StrFormat("%.6f", *run.seek_time)});
  }
  return call;
}

absl::Status Decode(Ffmpeg& ffmpeg, const VideoInfo& info, const DecodingRun& run, int threads,
                    absl::FunctionRef<absl::Status(int frame, const Image&)> deliver) {
  Image image{.size = info.size};
  image.rgb.resize(3 * info.size.pixels());
  size_t filled = 0;
  size_t done = 0;
  const auto receive = [&](std::string_view bytes) {
    while (!bytes.empty() && done < run.frames.size()) {
      const size_t size = std::min(bytes.size(), image.rgb.size() - filled);
      std::memcpy(&image.rgb[filled], bytes.data(), size);
      bytes.remove_prefix(size);
      filled = (filled + size) % image.rgb.size();
      if (filled == 0) RETURN_IF_ERROR(deliver(run.frames[done++], image));
    }
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(ffmpeg.Run(DecodingCall(info, run, threads), receive));
  for (const int frame : std::span(run.frames).subspan(done)) {
    if (done == 0 || filled != 0 || frame < info.frame_count() - kMaxLostFrames) {
      return Invalid("the video is damaged: frame ", frame, " of ", info.frame_count(), " cannot be decoded");
    }
    RETURN_IF_ERROR(deliver(frame, image));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ReadVideoFrames(Bytes file, const VideoInfo& info, std::span<const int> indices, const FrameSink& sink,
                             const VideoLimits& limits, const std::atomic<bool>* cancel) {
  if (indices.empty()) return absl::OkStatus();
  if (!std::ranges::is_sorted(indices) || indices.front() < 0 || indices.back() >= info.frame_count()) {
    return absl::InternalError("the frames to read must ascend and lie within the video");
  }
  Ffmpeg ffmpeg(limits, cancel);
  RETURN_IF_ERROR(ffmpeg.Open(file));
  std::mutex mutex;
  absl::Status delivery;
  const auto deliver = [&](int frame, const Image& image) {
    const std::lock_guard lock(mutex);
    for (const int& index : std::ranges::equal_range(indices, frame)) {
      if (delivery.ok()) delivery = sink(static_cast<int>(&index - indices.data()), image);
    }
    return delivery;
  };
  const std::vector<DecodingRun> runs = PlanRuns(info, indices);
  const int processes = std::min({static_cast<int>(runs.size()), AvailableProcessors(), kMaxProcesses});
  const int threads = std::min(AvailableProcessors(), kMaxThreads) / processes;
  return ParallelFor(runs.size(), processes,
                     [&](size_t run, int) { return Decode(ffmpeg, info, runs[run], threads, deliver); });
}

}  // namespace vlmc
