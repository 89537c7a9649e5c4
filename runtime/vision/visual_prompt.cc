#include "runtime/vision/visual_prompt.h"

#include "plan/ports.h"

namespace vlmc {

std::vector<Job::Input> VisualPiece::Inputs() const {
  std::vector<Job::Input> inputs = {
      {ports::kNumPatches, std::as_bytes(std::span(&patches, 1))},
      {ports::kNumVisualTokens, std::as_bytes(std::span(&tokens, 1))},
      {ports::kPixels, std::as_bytes(std::span(pixels))},
      {ports::kPatchPositions, std::as_bytes(std::span(patch_positions))},
      {ports::kPatchSlots, std::as_bytes(std::span(patch_slots))},
      {ports::kImageSpans, std::as_bytes(std::span(image_spans))},
      {ports::kWindowSpans, std::as_bytes(std::span(window_spans))},
      {ports::kTableRows, std::as_bytes(std::span(table_rows))},
      {ports::kTableWeights, std::as_bytes(std::span(table_weights))},
  };
  std::erase_if(inputs, [](const Job::Input& input) { return input.bytes.empty(); });
  return inputs;
}

}  // namespace vlmc
