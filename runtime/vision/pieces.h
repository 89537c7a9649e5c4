#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "plan/vision_generated.h"
#include "runtime/vision/slice.h"
#include "runtime/vision/visual_prompt.h"

namespace vlmc {

// Makes the tower's inputs. Consecutive slices share a piece up to `piece_patches`; a larger one has its own.
std::vector<VisualPiece> MakePieces(const fb::VisionModel& model, std::span<const Slice> slices, int64_t piece_patches);

}  // namespace vlmc
