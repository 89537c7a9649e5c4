#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "plan/vision_generated.h"
#include "runtime/tokenizer/tokenizer.h"
#include "runtime/vision/sizer.h"
#include "runtime/vision/visual.h"
#include "runtime/vision/visual_prompt.h"

namespace vlmc {

class Markers;

struct ExpandedPrompt {
  std::vector<int32_t> tokens;
  VisualPrompt visual;  // Empty if there are no visuals.
};

// Turns a rendered prompt and its images and videos into tokens and vision jobs. Immutable, so threads may share it.
//
// A request goes through Protect, the chat template and Expand, whether or not it has an image.
class Preprocessor {
 public:
  // Slices share a job up to this many patches, which keeps a GPU busy and still lets other requests in between.
  static constexpr int64_t kPiecePatches = 16384;
  // An image or video with fewer shares jobs with its small neighbours. Any other has its own, so that the results are
  // found in the cache whatever accompanies it.
  static constexpr int64_t kSmallVisualPatches = 1024;

  // The model and the tokenizer outlive it. `max_patches` is the most that one vision job takes; for `context_tokens`,
  // see Sizer.
  static absl::StatusOr<std::unique_ptr<Preprocessor>> Create(const fb::VisionModel& model, const Tokenizer& tokenizer,
                                                              int64_t max_patches, int64_t context_tokens);
  Preprocessor(const Preprocessor&) = delete;
  Preprocessor& operator=(const Preprocessor&) = delete;
  ~Preprocessor();

  const Sizer& sizer() const { return sizer_; }

  // Keeps the vision markers in `text` from being taken as markers, even one that the next text completes. Apply it to
  // every string of a request that the template may print. Expand undoes it.
  std::string Protect(std::string_view text) const;

  // If not empty, the model's template may know nothing of videos: give it a video as a part of this text, unprotected.
  std::string_view VideoPartText() const;

  // Replaces each marker that the template wrote by the tokens of the next visual. It is an error if they differ in
  // number or kind. `add_special_tokens` is as for Tokenizer::Encode.
  absl::StatusOr<ExpandedPrompt> Expand(std::string_view rendered, std::vector<Visual> visuals,
                                        bool add_special_tokens) const;

 private:
  Preprocessor(const fb::VisionModel& model, const Tokenizer& tokenizer, const Sizer& sizer,
               std::unique_ptr<const Markers> markers, int64_t piece_patches);

  const fb::VisionModel* model_;
  const Tokenizer* tokenizer_;
  Sizer sizer_;
  std::unique_ptr<const Markers> markers_;
  int64_t piece_patches_;
};

}  // namespace vlmc
