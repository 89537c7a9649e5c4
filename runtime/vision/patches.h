#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "plan/vision_generated.h"
#include "runtime/vision/slice.h"

namespace vlmc {

// Cuts the pixels of one row of a slice's tokens into patches. It keeps a buffer, so each thread needs its own.
class PatchCutter {
 public:
  explicit PatchCutter(const fb::VisionModel& model) : model_(&model) {}

  // The token in column c becomes token `places[c]` of `pixels`.
  void CutRow(const Slice& slice, int row, std::span<const int32_t> places, std::span<uint8_t> pixels);

 private:
  const fb::VisionModel* model_;
  std::vector<uint8_t> planes_;  // The row's pixels by frame, channel, y and x.
};

}  // namespace vlmc
