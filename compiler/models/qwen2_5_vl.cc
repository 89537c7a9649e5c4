// Qwen2.5-VL, whose decoder is that of Qwen2-VL.
#include "compiler/models/families.h"
#include "compiler/models/qwen_vl.h"
#include "support/status.h"

namespace vlmc::models {

absl::StatusOr<Tower> ReadQwen25VlTower(const checkpoint::Config& config, const Decoder& decoder) {
  ASSIGN_OR_RETURN(checkpoint::Config vision, config.Section("vision_config"));
  vision = vision.WithDefaults(R"({"hidden_size": 3584, "intermediate_size": 3420, "window_size": 112,
    "fullatt_block_indexes": [7, 15, 23, 31], "tokens_per_second": 4})");
  RETURN_IF_ERROR(vision.Choice("hidden_act", {"silu", "swish"}).status());
  ASSIGN_OR_RETURN(Tower tower, ReadQwenTower(config, vision, "hidden_size", "out_hidden_size", decoder));
  ASSIGN_OR_RETURN(tower.ffn_size, ReadTowerFfnSize(vision));
  tower.names.mlp.reset();
  tower.rms_norms = true;

  fb::VisionModelT& settings = tower.settings;
  const int32_t token_side = settings.patch_size * settings.merge_size;
  ASSIGN_OR_RETURN(const int64_t window, vision.Integer("window_size", {token_side, 4096}));
  ASSIGN_OR_RETURN(const std::vector<int64_t> full, vision.Integers("fullatt_block_indexes"));
  for (int64_t block = 0; block < std::ssize(tower.windowed); ++block) {
    if (llvm::is_contained(full, block)) continue;
    tower.windowed[block] = true;
    settings.window_tokens = static_cast<int32_t>(window / token_side);
  }
  settings.video_time = fb::VideoTime::Seconds;
  ASSIGN_OR_RETURN(settings.tokens_per_second, vision.Real("tokens_per_second", {0, 1000}));
  return tower;
}

}  // namespace vlmc::models
