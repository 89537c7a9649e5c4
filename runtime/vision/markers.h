#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "plan/vision_generated.h"
#include "runtime/tokenizer/tokenizer.h"

namespace vlmc {

// The spellings of a model's vision tokens, and the means to keep a message from spelling one.
//
// Protect puts a guard, the noncharacter U+FDD0, after the first byte of such a spelling, so that neither Find nor the
// tokenizer sees it. A guard that the text already had is doubled.
class Markers {
 public:
  struct Found {
    size_t offset;
    size_t size;
    bool is_video;
  };

  static absl::StatusOr<Markers> Create(const fb::VisionModel& model, const Tokenizer& tokenizer);

  std::string Protect(std::string_view text) const;
  static std::string Restore(std::string_view text);

  // Where the template asks for images and videos, in order.
  std::vector<Found> Find(std::string_view rendered) const;

  // What stands for an image or a video in a rendered prompt.
  const std::string& image() const { return image_; }
  const std::string& video() const { return video_; }
  // What goes before and after a slice. For a model that cuts tiles, they are the same.
  const std::string& start() const { return start_; }
  const std::string& end() const { return end_; }

  static constexpr std::string_view kWholeImage = "<global-img>";
  // Rows and columns count from 0.
  static std::string Tile(int row, int column);

 private:
  bool BeginsSpelling(std::string_view text) const;

  std::string image_;
  std::string video_;
  std::string start_;
  std::string end_;
  std::vector<std::string> spellings_;  // All that Protect guards, sorted.
};

}  // namespace vlmc
