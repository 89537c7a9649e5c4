#include "compiler/models/qwen_vl.h"

#include "support/status.h"

namespace vlmc::models {
namespace {

using checkpoint::Config;

constexpr char kTokenDefaults[] = R"({"vision_start_token_id": 151652, "vision_end_token_id": 151653,
  "image_token_id": 151655, "video_token_id": 151656})";
constexpr char kVisionDefaults[] = R"({"depth": 32, "num_heads": 16, "patch_size": 14, "spatial_merge_size": 2,
  "temporal_patch_size": 2})";

absl::Status ReadMarkers(const Config& stored, const Decoder& decoder, fb::VisionModelT& settings) {
  const Config config = stored.WithDefaults(kTokenDefaults);
  ASSIGN_OR_RETURN(settings.start_token_id, ReadTokenId(config, "vision_start_token_id", decoder));
  ASSIGN_OR_RETURN(settings.end_token_id, ReadTokenId(config, "vision_end_token_id", decoder));
  ASSIGN_OR_RETURN(settings.image_token_id, ReadTokenId(config, "image_token_id", decoder));
  ASSIGN_OR_RETURN(settings.video_token_id, ReadTokenId(config, "video_token_id", decoder));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Tower> ReadQwenTower(const Config& config, const Config& vision, std::string_view width_key,
                                    std::string_view output_key, const Decoder& decoder) {
  const Config sizes = vision.WithDefaults(kVisionDefaults);
  const TowerKeys keys = {
      .width = width_key, .heads = "num_heads", .blocks = "depth", .merge_size = "spatial_merge_size"};
  ASSIGN_OR_RETURN(Tower tower, ReadTower(sizes, keys, decoder));
  RETURN_IF_ERROR(sizes.RequireInteger(output_key, decoder.hidden_size,
                                       absl::StrCat("the text model's hidden_size is ", decoder.hidden_size)));
  ASSIGN_OR_RETURN(tower.rope, ReadPatchRope(sizes, tower.width / tower.heads));
  tower.names = {.roots = {"visual", "model.visual"},
                 .patch_embedding = "patch_embed.proj",
                 .blocks = "blocks",
                 .attention_norm = "norm1",
                 .qkv = {"attn.qkv"},
                 .attention_output = "attn.proj",
                 .mlp_norm = "norm2",
                 .mlp = MlpNames{"mlp.fc1", "mlp.fc2"},
                 .merger = "merger",
                 .merger_norm = "ln_q",
                 .merger_mlp = {"mlp.0", "mlp.2"}};
  tower.normalization = {.mean = {0.48145466, 0.4578275, 0.40821073},
                         .deviation = {0.26862954, 0.26130258, 0.27577711}};

  fb::VisionModelT& settings = tower.settings;
  ASSIGN_OR_RETURN(settings.patch_frames, sizes.Integer("temporal_patch_size", {1, 8}));
  RETURN_IF_ERROR(ReadMarkers(config, decoder, settings));
  settings.three_axis_positions = true;
  fb::AreaSizingT area;
  area.min_pixels = area.video_min_pixels = 3136;
  area.max_pixels = area.video_max_pixels = 12845056;
  settings.sizing.Set(area);
  return tower;
}

}  // namespace vlmc::models
