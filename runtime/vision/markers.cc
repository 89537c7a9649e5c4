#include "runtime/vision/markers.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "support/status.h"

namespace vlmc {
namespace {

constexpr std::string_view kGuard = "\uFDD0";
constexpr std::string_view kTwoGuards = "\uFDD0\uFDD0";

// SmolVLM's configuration names neither. The first need not be a token, and the second is not.
constexpr std::string_view kAroundTile = "<fake_token_around_image>";
constexpr std::string_view kVideoText = "<video>";

absl::StatusOr<std::string> Spell(const Tokenizer& tokenizer, std::string_view name, int32_t id,
                                  std::string_view if_absent) {
  if (id < 0 && !if_absent.empty()) return std::string(if_absent);
  std::string spelling(tokenizer.TokenBytes(id));
  const absl::StatusOr<std::vector<int32_t>> ids = tokenizer.Encode(spelling, /*add_special_tokens=*/false);
  if (spelling.size() < 2 || spelling.front() != '<' || !ids.ok() || *ids != std::vector{id}) {
    return Invalid("the model's ", name, " token is ", id,
                   ", but the tokenizer has no marker such as <image> with that id; are both from one checkpoint?");
  }
  return spelling;
}

}  // namespace

absl::StatusOr<Markers> Markers::Create(const fb::VisionModel& model, const Tokenizer& tokenizer) {
  const bool tiled = model.sizing_as_TileSizing() != nullptr;
  Markers markers;
  ASSIGN_OR_RETURN(markers.image_, Spell(tokenizer, "image", model.image_token_id(), ""));
  ASSIGN_OR_RETURN(markers.video_, Spell(tokenizer, "video", model.video_token_id(), tiled ? kVideoText : ""));
  ASSIGN_OR_RETURN(markers.start_, Spell(tokenizer, "vision start", model.start_token_id(), tiled ? kAroundTile : ""));
  ASSIGN_OR_RETURN(markers.end_, Spell(tokenizer, "vision end", model.end_token_id(), tiled ? markers.start_ : ""));
  markers.spellings_ = {markers.image_, markers.video_, markers.start_, markers.end_};
  if (tiled) {
    markers.spellings_.emplace_back(kWholeImage);
    for (int row = 0; tokenizer.TokenId(Tile(row, 0)); ++row) {
      for (int column = 0; tokenizer.TokenId(Tile(row, column)); ++column) {
        markers.spellings_.push_back(Tile(row, column));
      }
    }
  }
  std::ranges::sort(markers.spellings_);
  return markers;
}

std::string Markers::Tile(int row, int column) { return absl::StrCat("<row_", row + 1, "_col_", column + 1, ">"); }

// Whether `text` starts with a spelling, or is the start of one. No spelling is the start of another.
bool Markers::BeginsSpelling(std::string_view text) const {
  const auto next = std::ranges::lower_bound(spellings_, text, std::less<>());
  return (next != spellings_.end() && next->starts_with(text)) ||
         (next != spellings_.begin() && text.starts_with(*std::prev(next)));
}

std::string Markers::Protect(std::string_view text) const {
  const std::string doubled = absl::StrReplaceAll(text, {{kGuard, kTwoGuards}});
  const std::string_view whole = doubled;
  // A template may trim white space of any script from the end, and then append the next part.
  std::string_view trimmed = whole;
  while (!trimmed.empty() && !absl::ascii_isgraph(trimmed.back())) trimmed.remove_suffix(1);

  std::string guarded;
  size_t copied = 0;
  for (size_t at = trimmed.find('<'); at != std::string_view::npos; at = trimmed.find('<', at + 1)) {
    if (!BeginsSpelling(trimmed.substr(at))) continue;
    absl::StrAppend(&guarded, whole.substr(copied, at + 1 - copied), kGuard);
    copied = at + 1;
  }
  guarded += whole.substr(copied);
  return guarded;
}

std::string Markers::Restore(std::string_view text) {
  return absl::StrReplaceAll(text, {{kTwoGuards, kGuard}, {kGuard, ""}});
}

std::vector<Markers::Found> Markers::Find(std::string_view rendered) const {
  std::vector<Found> found;
  for (size_t at = rendered.find('<'); at != std::string_view::npos; at = rendered.find('<', at + 1)) {
    if (rendered.substr(at).starts_with(image_)) {
      found.push_back({.offset = at, .size = image_.size(), .is_video = false});
    } else if (rendered.substr(at).starts_with(video_)) {
      found.push_back({.offset = at, .size = video_.size(), .is_video = true});
    }
  }
  return found;
}

}  // namespace vlmc
