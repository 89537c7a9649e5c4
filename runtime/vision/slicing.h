#pragma once

#include <string>
#include <vector>

#include "plan/vision_generated.h"
#include "runtime/vision/markers.h"
#include "runtime/vision/slice.h"
#include "runtime/vision/visual.h"

namespace vlmc {

// A prompt in which one pad token stands for all the tokens of a slice.
struct SlicedPrompt {
  std::string text;
  std::vector<Slice> slices;
};

// Appends the slices of a visual, whose frames have their processed size, and the text that the model's processor
// writes around them. The slices point into `visual`, which gains a small copy of an image that is cut into tiles.
void AppendVisual(const fb::VisionModel& model, const Markers& markers, Visual& visual, SlicedPrompt& prompt);

}  // namespace vlmc
