// Qwen3-VL, without experts.
#include <algorithm>
#include <cmath>

#include "compiler/models/families.h"
#include "compiler/models/qwen_vl.h"
#include "support/status.h"

namespace vlmc::models {
namespace {

using checkpoint::Config;

absl::StatusOr<int32_t> ReadTableSide(const Config& vision) {
  ASSIGN_OR_RETURN(const int64_t entries, vision.Integer("num_position_embeddings", {1, 1 << 20}));
  const auto side = static_cast<int32_t>(std::sqrt(entries));
  if (int64_t{side} * side != entries) return vision.Refuse("num_position_embeddings", "a square is expected");
  return side;
}

absl::StatusOr<std::vector<int64_t>> ReadTaps(const Config& vision, int64_t blocks, int64_t layers) {
  ASSIGN_OR_RETURN(std::vector<int64_t> taps, vision.Integers("deepstack_visual_indexes"));
  const bool ascending = std::ranges::adjacent_find(taps, std::greater_equal()) == taps.end();
  if (taps.empty() || (ascending && taps.front() >= 0 && taps.back() < blocks && std::ssize(taps) <= layers)) {
    return taps;
  }
  return vision.Refuse("deepstack_visual_indexes", absl::StrCat("ascending blocks from 0 to ", blocks - 1,
                                                                " are expected, at most one for each text layer"));
}

}  // namespace

absl::StatusOr<Decoder> ReadQwen3VlDecoder(const Config& config) {
  constexpr char kDefaults[] = R"({"vocab_size": 151936, "hidden_size": 4096, "intermediate_size": 22016,
    "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 32, "rope_theta": 5e5,
    "mrope_section": [24, 20, 20]})";
  ASSIGN_OR_RETURN(Decoder decoder,
                   ReadQwen3Layers(config.WithDefaults(kDefaults),
                                   {.max_positions = 128000, .head_size = 128, .sections = Sections::kInterleaved}));
  RETURN_IF_ERROR(ReadQwenWindows(config, decoder));
  decoder.roots = QwenVlTextRoots();
  return decoder;
}

absl::StatusOr<Tower> ReadQwen3VlTower(const Config& config, const Decoder& decoder) {
  ASSIGN_OR_RETURN(Config vision, config.Section("vision_config"));
  vision = vision.WithDefaults(R"({"depth": 27, "hidden_size": 1152, "intermediate_size": 4304, "patch_size": 16,
    "hidden_act": "gelu_pytorch_tanh", "num_position_embeddings": 2304, "deepstack_visual_indexes": [8, 16, 24]})");
  ASSIGN_OR_RETURN(Tower tower, ReadQwenTower(config, vision, "hidden_size", "out_hidden_size", decoder));
  ASSIGN_OR_RETURN(tower.ffn_size, ReadTowerFfnSize(vision));
  ASSIGN_OR_RETURN(tower.taps, ReadTaps(vision, std::ssize(tower.windowed), decoder.layers));
  tower.patch_bias = true;
  tower.normalization = {};

  TowerNames& names = tower.names;
  names.position_table = "pos_embed";
  names.mlp = MlpNames{"mlp.linear_fc1", "mlp.linear_fc2"};
  names.tap_mergers = "deepstack_merger_list";
  names.merger_norm = "norm";
  names.merger_mlp = {"linear_fc1", "linear_fc2"};

  fb::VisionModelT& settings = tower.settings;
  ASSIGN_OR_RETURN(settings.table_side, ReadTableSide(vision));
  settings.interpolates_table = true;
  settings.video_time = fb::VideoTime::Timestamps;
  fb::AreaSizingT& area = *settings.sizing.AsAreaSizing();
  area.min_pixels = 65536;
  area.max_pixels = 16777216;
  area.video_min_pixels = 4096;
  area.video_max_pixels = 25165824;
  area.video_limits_span_frames = true;
  return tower;
}

}  // namespace vlmc::models
