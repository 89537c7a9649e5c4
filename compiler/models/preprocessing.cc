#include "compiler/models/preprocessing.h"

#include <algorithm>
#include <cmath>

#include "support/math.h"
#include "support/status.h"

namespace vlmc::models {
namespace {

namespace fs = std::filesystem;
using checkpoint::Config;

// Four times what the released models take.
constexpr int64_t kMaxJobPatches = 1 << 18;
// A 4 x 4 grid and the small copy of the whole. More take several jobs.
constexpr int64_t kMaxJobTiles = 17;
constexpr int64_t kMaxMinPixels = 1 << 26;
constexpr int64_t kMaxMaxPixels = int64_t{1} << 53;
constexpr int64_t kMaxLongestEdge = 1 << 14;

// Either is empty if the folder says nothing.
struct Processors {
  Config image;
  Config video;
};

// transformers 5 nests them in one file, and 4 gives each its own. Older folders have only the image processor's.
absl::StatusOr<Processors> LoadProcessors(const fs::path& folder) {
  ASSIGN_OR_RETURN(const Config both, Config::LoadIfPresent(folder / "processor_config.json"));
  const auto load = [&](std::string_view key, const char* file) {
    return both.Has(key) ? both.Section(key) : Config::LoadIfPresent(folder / file);
  };
  Processors processors;
  ASSIGN_OR_RETURN(processors.image, load("image_processor", "preprocessor_config.json"));
  ASSIGN_OR_RETURN(processors.video, load("video_processor", "video_preprocessor_config.json"));
  if (processors.video.empty()) processors.video = processors.image;
  return processors;
}

absl::Status ReadChannels(const Config& processor, std::string_view key, checkpoint::Range<double> range,
                          std::array<double, kChannels>& channels) {
  if (!processor.Has(key)) return absl::OkStatus();
  ASSIGN_OR_RETURN(std::vector<double> values, processor.Reals(key, range));
  if (values.size() == 1) values.resize(kChannels, values.front());
  if (values.size() != kChannels) return processor.Refuse(key, "one number, or one for each of RGB, is expected");
  std::ranges::copy(values, channels.begin());
  return absl::OkStatus();
}

absl::StatusOr<Normalization> ReadNormalization(const Config& processor, Normalization normalization) {
  ASSIGN_OR_RETURN(const bool rescales, processor.Flag("do_rescale", true));
  ASSIGN_OR_RETURN(normalization.rescale,
                   rescales ? processor.Real("rescale_factor", {0, 1}, normalization.rescale) : 1);
  ASSIGN_OR_RETURN(const bool normalizes, processor.Flag("do_normalize", true));
  if (!normalizes) return Normalization{normalization.rescale, {0, 0, 0}, {1, 1, 1}};
  RETURN_IF_ERROR(ReadChannels(processor, "image_mean", {-255, 255}, normalization.mean));
  RETURN_IF_ERROR(ReadChannels(processor, "image_std", {1e-3, 255}, normalization.deviation));
  return normalization;
}

absl::StatusOr<fb::Resampling> ReadResampling(const Config& processor, fb::Resampling fallback) {
  constexpr int64_t kLanczos = 1;  // Pillow's numbers.
  constexpr int64_t kBicubic = 3;
  if (!processor.Has("resample")) return fallback;
  const int64_t filter = processor.Integer("resample", {kLanczos, kBicubic}).value_or(0);
  if (filter == kLanczos) return fb::Resampling::Lanczos;
  if (filter == kBicubic) return fb::Resampling::Bicubic;
  return processor.Refuse("resample", "vlmc supports only 1 (Lanczos) and 3 (bicubic)");
}

absl::Status CheckPatches(const Config& processor, const fb::VisionModelT& settings) {
  for (const auto& [key, size] : {std::pair{"patch_size", settings.patch_size},
                                  {"temporal_patch_size", settings.patch_frames},
                                  {"merge_size", settings.merge_size}}) {
    RETURN_IF_ERROR(processor.RequireInteger(
        key, size, absl::StrCat("config.json implies ", size, "; are both from one revision?")));
  }
  return processor.RequireFlag("do_resize", true);
}

// A processor that names no limit has its class's, and not that of the released models.
absl::Status ReadAreas(const Config& processor, int64_t& min_pixels, int64_t& max_pixels) {
  if (processor.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Config size, processor.Section("size"));
  const auto read = [&](std::string_view key, std::string_view edge_key, int64_t most, int64_t fallback) {
    if (processor.Has(key)) return processor.Integer(key, {1, most});
    return size.Integer(size.Spelling({edge_key, key}), {1, most}, fallback);
  };
  ASSIGN_OR_RETURN(min_pixels, read("min_pixels", "shortest_edge", kMaxMinPixels, 3136));
  ASSIGN_OR_RETURN(max_pixels, read("max_pixels", "longest_edge", kMaxMaxPixels, 1003520));
  return absl::OkStatus();
}

absl::Status CheckMaxPixels(int64_t pixels, int64_t least, int64_t most) {
  if (least <= pixels && pixels <= most) return absl::OkStatus();
  return Invalid("--max-pixels is ", pixels, ", but for this model it must be from ", least, " to ", most);
}

absl::Status SizeByArea(const Processors& processors, std::optional<int64_t> max_pixels, Tower& tower) {
  fb::AreaSizingT& area = *tower.settings.sizing.AsAreaSizing();
  RETURN_IF_ERROR(ReadAreas(processors.image, area.min_pixels, area.max_pixels));
  RETURN_IF_ERROR(ReadAreas(processors.video, area.video_min_pixels, area.video_max_pixels));
  const int64_t patch_pixels = int64_t{tower.settings.patch_size} * tower.settings.patch_size;
  const int64_t token_pixels = patch_pixels * tower.token_patches();
  const int64_t most = patch_pixels * kMaxJobPatches;
  if (max_pixels) RETURN_IF_ERROR(CheckMaxPixels(*max_pixels, token_pixels, most));
  area.max_pixels = max_pixels.value_or(std::clamp(area.max_pixels, token_pixels, most));
  area.min_pixels = std::min(area.min_pixels, area.max_pixels);
  tower.job_tokens = area.max_pixels / token_pixels;
  return absl::OkStatus();
}

absl::StatusOr<int32_t> ReadLongestEdge(const Config& parent, std::string_view key, int32_t fallback) {
  if (!parent.Has(key)) return fallback;
  ASSIGN_OR_RETURN(const Config size, parent.Section(key));
  return size.Integer("longest_edge", {1, kMaxLongestEdge});
}

absl::Status ReadTiles(const Processors& processors, fb::TileSizingT& tiles) {
  for (const Config& processor : {processors.image, processors.video}) {
    ASSIGN_OR_RETURN(const Config tile, processor.Section("max_image_size"));
    RETURN_IF_ERROR(tile.RequireInteger(
        "longest_edge", tiles.tile_edge,
        absl::StrCat("vision_config.image_size in config.json is ", tiles.tile_edge, "; are both from one revision?")));
  }
  ASSIGN_OR_RETURN(tiles.longest_edge, ReadLongestEdge(processors.image, "size", tiles.longest_edge));
  ASSIGN_OR_RETURN(tiles.splits, processors.image.Flag("do_image_splitting", true));

  // `video_sampling` holds the rate and the count if it is there, but `size` wins over its `video_size`.
  ASSIGN_OR_RETURN(Config sampling, processors.video.Section("video_sampling"));
  sampling = sampling.Over(processors.video);
  ASSIGN_OR_RETURN(tiles.video_longest_edge,
                   ReadLongestEdge(sampling, sampling.Spelling({"size", "video_size"}), tiles.longest_edge));
  ASSIGN_OR_RETURN(tiles.video_fps, sampling.Real("fps", {0.001, 1000}, tiles.video_fps));
  ASSIGN_OR_RETURN(tiles.video_max_frames, sampling.Integer(sampling.Spelling({"max_frames", "num_frames"}),
                                                            {1, INT32_MAX}, tiles.video_max_frames));
  return absl::OkStatus();
}

absl::Status SizeByTiles(const Processors& processors, std::optional<int64_t> max_pixels, Tower& tower) {
  fb::TileSizingT& tiles = *tower.settings.sizing.AsTileSizing();
  RETURN_IF_ERROR(ReadTiles(processors, tiles));
  const int64_t edge = tiles.tile_edge;
  if (max_pixels) {
    RETURN_IF_ERROR(CheckMaxPixels(*max_pixels, edge * edge, kMaxLongestEdge * kMaxLongestEdge));
    tiles.longest_edge = static_cast<int32_t>(std::sqrt(*max_pixels)) / tiles.tile_edge * tiles.tile_edge;
  }
  const int64_t across = CeilDiv(int64_t{tiles.longest_edge}, edge);
  const int64_t tile_patches = int64_t{tower.settings.table_side} * tower.settings.table_side;
  const int64_t job_tiles = std::min({across * across + 1, kMaxJobTiles, kMaxJobPatches / tile_patches});
  tower.job_tokens = std::max<int64_t>(job_tiles, 1) * tile_patches / tower.token_patches();
  return absl::OkStatus();
}

}  // namespace

absl::Status ReadPreprocessing(const fs::path& folder, std::optional<int64_t> max_pixels, Tower& tower) {
  ASSIGN_OR_RETURN(const Processors processors, LoadProcessors(folder));
  RETURN_IF_ERROR(CheckPatches(processors.image, tower.settings));
  RETURN_IF_ERROR(CheckPatches(processors.video, tower.settings));
  ASSIGN_OR_RETURN(tower.settings.resampling, ReadResampling(processors.image, tower.settings.resampling));
  ASSIGN_OR_RETURN(tower.normalization, ReadNormalization(processors.image, tower.normalization));
  ASSIGN_OR_RETURN(const Normalization of_video, ReadNormalization(processors.video, tower.normalization));
  if (of_video != tower.normalization) {
    return Invalid(folder.string(), ": the image and video processors differ in image_mean, image_std or rescaling, ",
                   "but vlmc supports only one normalisation; make them agree");
  }
  return (tower.settings.sizing.AsAreaSizing() != nullptr ? SizeByArea : SizeByTiles)(processors, max_pixels, tower);
}

}  // namespace vlmc::models
