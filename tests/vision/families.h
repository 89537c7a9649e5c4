#pragma once

#include <string_view>

#include "plan/vision_generated.h"
#include "runtime/tokenizer/tokenizer.h"

namespace vlmc {

// The settings of a released checkpoint, with the token ids of `tokenizer`. `family` is qwen2, qwen2.5, qwen3, smolvlm
// (256M) or smolvlm-2b.
inline fb::VisionModelT ReleasedSettings(std::string_view family, const Tokenizer& tokenizer) {
  const auto id = [&](std::string_view token) { return tokenizer.TokenId(token).value_or(-1); };
  fb::VisionModelT model;
  if (family.starts_with("smolvlm")) {
    const bool large = family == "smolvlm-2b";
    fb::TileSizingT tiles;
    tiles.tile_edge = tiles.video_longest_edge = large ? 384 : 512;
    tiles.longest_edge = 4 * tiles.tile_edge;
    tiles.video_fps = 1;
    tiles.video_max_frames = 64;
    model.patch_size = large ? 14 : 16;
    model.patch_frames = 1;
    model.merge_size = large ? 3 : 4;
    model.table_side = tiles.tile_edge / model.patch_size;
    model.resampling = fb::Resampling::Lanczos;
    model.sizing.Set(tiles);
    model.image_token_id = id("<image>");
    return model;
  }
  fb::AreaSizingT area;
  area.min_pixels = area.video_min_pixels = 3136;
  area.max_pixels = area.video_max_pixels = 12845056;
  model.patch_size = 14;
  model.patch_frames = model.merge_size = 2;
  model.three_axis_positions = true;
  if (family == "qwen2.5") {
    model.window_tokens = 4;
    model.video_time = fb::VideoTime::Seconds;
    model.tokens_per_second = 2;
  } else if (family == "qwen3") {
    area.min_pixels = 65536;
    area.max_pixels = 16777216;
    area.video_min_pixels = 4096;
    area.video_max_pixels = 25165824;
    area.video_limits_span_frames = true;
    model.patch_size = 16;
    model.table_side = 48;
    model.interpolates_table = true;
    model.video_time = fb::VideoTime::Timestamps;
  }
  model.sizing.Set(area);
  model.image_token_id = id("<|image_pad|>");
  model.video_token_id = id("<|video_pad|>");
  model.start_token_id = id("<|vision_start|>");
  model.end_token_id = id("<|vision_end|>");
  return model;
}

// Settings as a plan holds them.
class PackedSettings {
 public:
  explicit PackedSettings(const fb::VisionModelT& model) { builder_.Finish(fb::VisionModel::Pack(builder_, &model)); }

  const fb::VisionModel& get() const { return *flatbuffers::GetRoot<fb::VisionModel>(builder_.GetBufferPointer()); }

 private:
  flatbuffers::FlatBufferBuilder builder_;
};

}  // namespace vlmc
