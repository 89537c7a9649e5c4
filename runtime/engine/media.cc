#include "runtime/engine/media.h"

#include <numeric>
#include <utility>

#include "runtime/engine/request.h"
#include "runtime/video/video.h"
#include "support/parallel.h"
#include "support/status.h"

namespace vlmc {
namespace {

using Clock = StageTimes::Clock;

absl::Status Blame(const Media& media, const absl::Status& status) {
  if (status.ok() || absl::IsInternal(status) || absl::IsCancelled(status)) return status;
  return InvalidField(media.name, status.message());
}

class MediaDecoder {
 public:
  MediaDecoder(const Sizer& sizer, std::span<const Media> media, const std::atomic<bool>* cancel)
      : sizer_(sizer), media_(media), cancel_(cancel) {}

  absl::Status Measure(int context) {
    int64_t tokens = 0;
    for (size_t item = 0; item < media_.size(); ++item) {
      ASSIGN_OR_RETURN(visuals_.emplace_back(), MeasureItem(item));
      tokens += visuals_.back().size.tokens;
      // Clients recognise this failure by the words "maximum context length".
      if (tokens >= context) {
        return InvalidField(media_[item].name, "this model's maximum context length is ", context,
                            " tokens, and the images and videos up to here take ", tokens,
                            "; send fewer, or lower max_pixels, total_pixels or max_frames");
      }
      if (pixels_ > kMaxDecodedPixels) {
        return InvalidField(media_[item].name, "the images and frames up to here have ", pixels_,
                            " pixels, over the limit of ", kMaxDecodedPixels, "; send fewer or smaller ones");
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<Visual>> Decode(StageTimes& times) && {
    for (Visual& visual : visuals_) visual.frames.resize(visual.video ? visual.video->indices.size() : 1);
    const int workers = AvailableProcessors();
    std::vector<Clock::duration> busy(workers);
    std::vector<Clock::duration> resizing(workers);
    // Hashing comes last, so that a lone image's is done while it is decoded.
    RETURN_IF_ERROR(ParallelFor(2 * tasks_.size(), workers, [&](size_t index, int worker) {
      if (index >= tasks_.size()) return Hash(tasks_[index - tasks_.size()]);
      const Clock::time_point start = Clock::now();
      const absl::Status status = Run(tasks_[index], resizing[worker]);
      busy[worker] += Clock::now() - start;
      return InMedia(media_[tasks_[index].item], tasks_[index].file, status);
    }));
    for (const Task& task : tasks_) {
      Digest& source = visuals_[task.item].source;
      source = Chained(Chained(source, static_cast<int>(media_[task.item].kind)), task.digest);
    }
    const auto total = [](const std::vector<Clock::duration>& parts) {
      return static_cast<double>(std::reduce(parts.begin(), parts.end()).count());
    };
    times.EndPart("decode", times.ElapsedMs() * (1 - total(resizing) / (total(busy) + 1)));
    times.End("resize");
    return std::move(visuals_);
  }

 private:
  // One file to decode.
  struct Task {
    size_t item;
    size_t frame;  // Among those that are taken.
    size_t file;
    VideoInfo video;  // Of a video file.
    Digest digest{};
  };

  absl::StatusOr<ImageSize> AddImageFile(size_t item, size_t frame, size_t file) {
    const absl::StatusOr<ImageSize> size = MeasureImage(AsBytes(media_[item].files[file]));
    RETURN_IF_ERROR(InMedia(media_[item], file, size.status()));
    pixels_ += size->pixels();
    tasks_.push_back({.item = item, .frame = frame, .file = file});
    return *size;
  }

  absl::StatusOr<Visual> MeasureItem(size_t item) {
    const Media& media = media_[item];
    const auto blamed = [&]<typename T>(absl::StatusOr<T> result) {
      return result.ok() ? std::move(result) : absl::StatusOr<T>(Blame(media, result.status()));
    };
    ImageSize original;
    if (media.kind == Media::Kind::kImage) {
      ASSIGN_OR_RETURN(original, AddImageFile(item, 0, 0));
      ASSIGN_OR_RETURN(const VisualSize size, blamed(sizer_.SizeImage(original, media.options)));
      return Visual{.size = size};
    }
    FrameSampling sampling;
    if (media.kind == Media::Kind::kVideoFile) {
      ASSIGN_OR_RETURN(VideoInfo info, blamed(ProbeVideo(AsBytes(media.files.front()), {}, cancel_)));
      ASSIGN_OR_RETURN(sampling, blamed(sizer_.SampleFile(info.frame_count(), info.fps(), media.options)));
      original = info.size;
      pixels_ += original.pixels() * std::ssize(sampling.indices);
      tasks_.push_back({.item = item, .video = std::move(info)});
    } else {
      ASSIGN_OR_RETURN(sampling, blamed(sizer_.SampleList(std::ssize(media.files), media.options)));
      for (size_t frame = 0; frame < sampling.indices.size(); ++frame) {
        ASSIGN_OR_RETURN(const ImageSize size, AddImageFile(item, frame, sampling.indices[frame]));
        if (frame == 0) original = size;
      }
    }
    ASSIGN_OR_RETURN(const VisualSize size, blamed(sizer_.SizeVideo(original, sampling, media.options)));
    return Visual{.size = size, .video = std::move(sampling)};
  }

  absl::Status CheckWanted() const {
    return cancel_ != nullptr && *cancel_ ? absl::CancelledError("the request was cancelled") : absl::OkStatus();
  }

  absl::Status Hash(Task& task) const {
    RETURN_IF_ERROR(CheckWanted());
    task.digest = DigestOf(AsBytes(media_[task.item].files[task.file]));
    return absl::OkStatus();
  }

  absl::Status Run(const Task& task, Clock::duration& resizing) {
    RETURN_IF_ERROR(CheckWanted());
    const Media& media = media_[task.item];
    const Bytes file = AsBytes(media.files[task.file]);
    Visual& visual = visuals_[task.item];
    const auto keep = [&](size_t frame, Image image) {
      const Clock::time_point start = Clock::now();
      visual.frames[frame] = sizer_.Fit(std::move(image), visual.size, visual.video.has_value());
      resizing += Clock::now() - start;
      return absl::OkStatus();
    };
    if (media.kind == Media::Kind::kVideoFile && visual.video) {
      const std::vector<int> indices(visual.video->indices.begin(), visual.video->indices.end());
      return ReadVideoFrames(file, task.video, indices, keep, {}, cancel_);
    }
    ASSIGN_OR_RETURN(Image image, DecodeImage(file));
    return keep(task.frame, std::move(image));
  }

  const Sizer& sizer_;
  std::span<const Media> media_;
  const std::atomic<bool>* cancel_;
  std::vector<Visual> visuals_;
  std::vector<Task> tasks_;
  int64_t pixels_ = 0;
};

}  // namespace

absl::Status InMedia(const Media& media, size_t file, const absl::Status& status) {
  return Blame(media, media.kind == Media::Kind::kFrames ? InContext(absl::StrCat("frame ", file), status) : status);
}

absl::StatusOr<std::vector<Visual>> DecodeMedia(const Sizer& sizer, std::span<const Media> media, int context,
                                                StageTimes& times, const std::atomic<bool>* cancel) {
  MediaDecoder decoder(sizer, media, cancel);
  RETURN_IF_ERROR(decoder.Measure(context));
  return std::move(decoder).Decode(times);
}

}  // namespace vlmc
