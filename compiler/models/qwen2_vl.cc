// Qwen2-VL.
#include "compiler/models/families.h"
#include "compiler/models/qwen_vl.h"
#include "support/status.h"

namespace vlmc::models {

using checkpoint::Config;

absl::StatusOr<Decoder> ReadQwen2VlDecoder(const Config& config) {
  constexpr char kDefaults[] = R"({"vocab_size": 152064, "hidden_size": 8192, "intermediate_size": 29568,
    "num_hidden_layers": 80, "num_attention_heads": 64, "num_key_value_heads": 8, "rms_norm_eps": 1e-5,
    "max_window_layers": 80, "rope_theta": 1e6, "mrope_section": [16, 24, 24]})";
  ASSIGN_OR_RETURN(Decoder decoder, ReadQwen2(config.WithDefaults(kDefaults)));
  decoder.roots = QwenVlTextRoots();
  return decoder;
}

absl::StatusOr<Tower> ReadQwen2VlTower(const Config& config, const Decoder& decoder) {
  ASSIGN_OR_RETURN(Config vision, config.Section("vision_config"));
  vision = vision.WithDefaults(R"({"embed_dim": 1280, "mlp_ratio": 4, "hidden_act": "quick_gelu"})");
  ASSIGN_OR_RETURN(Tower tower, ReadQwenTower(config, vision, "embed_dim", "hidden_size", decoder));
  ASSIGN_OR_RETURN(const double ratio, vision.Real("mlp_ratio", {1, 16}));
  tower.ffn_size = static_cast<int64_t>(static_cast<double>(tower.width) * ratio);
  tower.settings.video_time = fb::VideoTime::Slices;
  return tower;
}

}  // namespace vlmc::models
