#pragma once

#include <atomic>
#include <chrono>
#include <mutex>
#include <string>

#include <vector>

#include "absl/status/status.h"
#include "runtime/video/subprocess.h"
#include "runtime/video/video.h"

namespace vlmc {

// Runs FFmpeg's programs on one file, which is all that they can read, and against one deadline.
class Ffmpeg {
 public:
  struct Call {
    std::string program;
    std::vector<std::string> input_options;
    std::vector<std::string> output_options;
  };

  Ffmpeg(const VideoLimits& limits, const std::atomic<bool>* cancel)
      : limits_(limits), cancel_(cancel), deadline_(std::chrono::steady_clock::now() + limits.timeout) {}

  absl::Status Open(Bytes file);
  // Thread-safe. Once a run has failed, the others end with the same error.
  absl::Status Run(const Call& call, OutputSink output);

 private:
  absl::Status Check();
  absl::Status Judge(const Exit& exit) const;

  VideoLimits limits_;
  const std::atomic<bool>* cancel_;
  std::chrono::steady_clock::time_point deadline_;
  Descriptor file_;
  std::mutex mutex_;
  absl::Status failure_;
};

absl::Status FramesTooLarge(const VideoLimits& limits);

}  // namespace vlmc
