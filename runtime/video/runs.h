#pragma once

#include <optional>
#include <span>
#include <vector>

#include "runtime/video/video.h"

namespace vlmc {

// The work of one ffmpeg process, which decodes from its start up to its last frame.
struct DecodingRun {
  std::optional<double> seek_time;  // Unset to start with the file.
  std::vector<int> frames;          // Strictly ascending.
};

// Keeps the argument that lists a run's frames well under Linux's 128 KiB.
inline constexpr size_t kMaxRunFrames = 2048;

// Shares out `indices`, which ascend and may repeat. A new run starts where seeking saves more than a process costs.
std::vector<DecodingRun> PlanRuns(const VideoInfo& info, std::span<const int> indices);

}  // namespace vlmc
