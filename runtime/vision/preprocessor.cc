#include "runtime/vision/preprocessor.h"

#include <algorithm>
#include <utility>

#include "absl/memory/memory.h"
#include "runtime/vision/markers.h"
#include "runtime/vision/pieces.h"
#include "runtime/vision/slicing.h"
#include "support/status.h"

namespace vlmc {
namespace {

// Single precision, in which rope takes its angles, tells no two positions apart beyond this.
constexpr int64_t kMaxPosition = int64_t{1} << 24;

absl::Status CheckModel(const fb::VisionModel& model, int64_t max_patches) {
  absl::Status status;
  const auto check = [&](std::string_view name, auto value, int64_t min, int64_t max) {
    const auto number = static_cast<double>(value);
    if (number >= static_cast<double>(min) && number <= static_cast<double>(max)) return;
    status.Update(Invalid("the plan's vision model has ", name, " ", value, ", but it must be ", min, " to ", max,
                          "; compile it again"));
  };
  check("patch_size", model.patch_size(), 1, 256);
  check("patch_frames", model.patch_frames(), 1, 16);
  check("merge_size", model.merge_size(), 1, 16);
  check("window_tokens", model.window_tokens(), 0, 4096);
  check("table_side", model.table_side(), 0, 4096);
  check("tokens_per_second", model.tokens_per_second(), 0, 1000);
  RETURN_IF_ERROR(status);

  int64_t least_tokens = 1;
  if (const fb::AreaSizing* area = model.sizing_as_AreaSizing()) {
    check("min_pixels", area->min_pixels(), 1, kMaxImagePixels);
    check("max_pixels", area->max_pixels(), 1, INT64_MAX);
    check("video_min_pixels", area->video_min_pixels(), 1, kMaxImagePixels);
    check("video_max_pixels", area->video_max_pixels(), 1, INT64_MAX);
  } else if (const fb::TileSizing* tiles = model.sizing_as_TileSizing()) {
    check("patch_frames", model.patch_frames(), 1, 1);
    check("tile_edge", tiles->tile_edge(), int64_t{model.patch_size()} * model.merge_size(), 4096);
    check("longest_edge", tiles->longest_edge(), 1, 65536);
    check("video_longest_edge", tiles->video_longest_edge(), 1, 65536);
    check("video_fps, in frames an hour,", tiles->video_fps() * 3600, 1, 3600000);
    check("video_max_frames", tiles->video_max_frames(), 1, INT32_MAX);
    least_tokens = WholeSlice(model, {.width = tiles->tile_edge(), .height = tiles->tile_edge()}).tokens();
  } else {
    return Invalid("the plan's vision model sizes images in a way that this vlmrun does not know; upgrade it");
  }
  RETURN_IF_ERROR(status);
  check("a limit on patches of", max_patches, least_tokens * TokenPatches(model), int64_t{1} << 24);
  return status;
}

absl::Status CheckVisuals(std::span<const Markers::Found> found, std::span<const Visual> visuals) {
  const auto marked_videos = std::ranges::count_if(found, &Markers::Found::is_video);
  const auto videos = std::ranges::count_if(visuals, [](const Visual& visual) { return visual.video.has_value(); });
  if (found.size() != visuals.size() || marked_videos != videos) {
    return Invalid("the request has ", std::ssize(visuals) - videos, " image(s) and ", videos,
                   " video(s), but the chat template made room for ", std::ssize(found) - marked_videos, " and ",
                   marked_videos, "; put them in user messages, or use a template that shows each one");
  }
  for (size_t index = 0; index < visuals.size(); ++index) {
    const Visual& visual = visuals[index];
    if (found[index].is_video != visual.video.has_value()) {
      return Invalid("the chat template puts images and videos in another order than the request does");
    }
    const size_t frames = visual.video ? visual.video->indices.size() : 1;
    const auto fits = [&](const Image& frame) { return frame.size == visual.size.processed; };
    if (visual.frames.size() != frames || !std::ranges::all_of(visual.frames, fits)) {
      return absl::InternalError(absl::StrCat("image or video ", index, " does not have the frames it was sized for"));
    }
  }
  return absl::OkStatus();
}

// The model decides the rest of what a visual's tokens hold and where they lie, and a cache serves one model.
Digest Identify(const Visual& visual) {
  Digest digest = Chained(Chained(visual.source, visual.size.processed.width), visual.size.processed.height);
  if (!visual.video) return digest;
  digest = Chained(digest, std::as_bytes(std::span(visual.video->indices)));
  return Chained(Chained(digest, visual.video->source_fps), visual.video->source_frames);
}

// Gives the slices their digests, and keeps those of each large visual apart. `counts` has each visual's slices.
std::vector<VisualSpan> LabelSlices(const fb::VisionModel& model, std::span<const Visual> visuals,
                                    std::span<const size_t> counts, std::span<Slice> slices) {
  std::vector<VisualSpan> spans;
  bool follows_small = false;
  for (size_t index = 0; index < visuals.size(); ++index) {
    const std::span<Slice> own = slices.first(counts[index]);
    slices = slices.subspan(own.size());
    const Digest digest = Identify(visuals[index]);
    for (size_t part = 0; part < own.size(); ++part) own[part].digest = Chained(digest, part);
    const bool small = visuals[index].size.tokens * TokenPatches(model) < Preprocessor::kSmallVisualPatches;
    own.front().starts_piece = !small || !follows_small;
    follows_small = small;
    spans.push_back({.first_token = own.front().first_token,
                     .end_token = static_cast<int32_t>(own.back().first_token + own.back().tokens()),
                     .digest = digest});
  }
  return spans;
}

// Repeats each pad once for each token of its slice, and tells the slice where that is.
absl::StatusOr<std::vector<int32_t>> RepeatPads(const fb::VisionModel& model, std::span<const int32_t> ids,
                                                std::span<Slice> slices) {
  const auto is_pad = [&](int32_t id) { return id == model.image_token_id() || id == model.video_token_id(); };
  if (const auto pads = std::ranges::count_if(ids, is_pad); pads != std::ssize(slices)) {
    return Invalid("the tokenizer turned ", slices.size(), " vision markers into ", pads,
                   " tokens; they must be added tokens in tokenizer.json");
  }
  std::vector<int32_t> tokens;
  auto slice = slices.begin();
  for (const int32_t id : ids) {
    if (is_pad(id)) {
      slice->first_token = static_cast<int32_t>(tokens.size());
      tokens.insert(tokens.end(), (slice++)->tokens(), id);
    } else {
      tokens.push_back(id);
    }
  }
  return tokens;
}

// Text advances on all three axes at once, and resumes after the largest position of an image or video.
absl::Status PlaceOnThreeAxes(std::span<const Slice> slices, size_t tokens, VisualPrompt& prompt) {
  prompt.positions.reserve(tokens);
  int32_t next = 0;
  const auto place_text = [&](size_t end) {
    for (; prompt.positions.size() < end; ++next) prompt.positions.push_back({next, next, next});
  };
  int32_t origin = 0;
  for (const Slice& slice : slices) {
    place_text(slice.first_token);
    if (!slice.continues_video) origin = next;
    if (origin + slice.time > kMaxPosition) {
      return Invalid("the videos last so long that their positions pass ", kMaxPosition, "; send shorter ones");
    }
    const auto time = static_cast<int32_t>(slice.time);
    for (int row = 0; row < slice.rows; ++row) {
      for (int column = 0; column < slice.columns; ++column) {
        prompt.positions.push_back({origin + time, origin + row, origin + column});
      }
    }
    next = origin + std::max({time + 1, slice.rows, slice.columns});
  }
  place_text(tokens);
  prompt.position_shift = next - static_cast<int32_t>(tokens);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Preprocessor>> Preprocessor::Create(const fb::VisionModel& model,
                                                                   const Tokenizer& tokenizer, int64_t max_patches,
                                                                   int64_t context_tokens) {
  RETURN_IF_ERROR(CheckModel(model, max_patches));
  ASSIGN_OR_RETURN(Markers markers, Markers::Create(model, tokenizer));
  return absl::WrapUnique(new Preprocessor(model, tokenizer, Sizer(model, max_patches, context_tokens),
                                           std::make_unique<Markers>(std::move(markers)),
                                           std::min(max_patches, kPiecePatches)));
}

Preprocessor::Preprocessor(const fb::VisionModel& model, const Tokenizer& tokenizer, const Sizer& sizer,
                           std::unique_ptr<const Markers> markers, int64_t piece_patches)
    : model_(&model),
      tokenizer_(&tokenizer),
      sizer_(sizer),
      markers_(std::move(markers)),
      piece_patches_(piece_patches) {}

Preprocessor::~Preprocessor() = default;

std::string Preprocessor::Protect(std::string_view text) const { return markers_->Protect(text); }

std::string_view Preprocessor::VideoPartText() const {
  return model_->video_token_id() < 0 ? markers_->video() : std::string_view();
}

absl::StatusOr<ExpandedPrompt> Preprocessor::Expand(std::string_view rendered, std::vector<Visual> visuals,
                                                    bool add_special_tokens) const {
  const std::vector<Markers::Found> found = markers_->Find(rendered);
  RETURN_IF_ERROR(CheckVisuals(found, visuals));

  // Tokens merge across the edges of what replaces a marker, so the text is encoded as a whole.
  SlicedPrompt sliced;
  std::vector<size_t> slice_counts;
  size_t copied = 0;
  for (size_t index = 0; index < found.size(); ++index) {
    sliced.text += rendered.substr(copied, found[index].offset - copied);
    const size_t earlier_slices = sliced.slices.size();
    AppendVisual(*model_, *markers_, visuals[index], sliced);
    slice_counts.push_back(sliced.slices.size() - earlier_slices);
    copied = found[index].offset + found[index].size;
  }
  sliced.text += rendered.substr(copied);
  ASSIGN_OR_RETURN(const std::vector<int32_t> ids,
                   tokenizer_->Encode(sliced.text, add_special_tokens, Markers::Restore));

  ExpandedPrompt prompt;
  ASSIGN_OR_RETURN(prompt.tokens, RepeatPads(*model_, ids, sliced.slices));
  if (visuals.empty()) return prompt;
  if (model_->three_axis_positions()) {
    RETURN_IF_ERROR(PlaceOnThreeAxes(sliced.slices, prompt.tokens.size(), prompt.visual));
  }
  prompt.visual.spans = LabelSlices(*model_, visuals, slice_counts, sliced.slices);
  prompt.visual.pieces = MakePieces(*model_, sliced.slices, piece_patches_);
  return prompt;
}

}  // namespace vlmc
