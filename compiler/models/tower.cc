#include "compiler/models/tower.h"

#include "support/status.h"

namespace vlmc::models {
namespace {

using checkpoint::Config;

absl::StatusOr<vlm::UnaryKind> ReadActivation(const Config& vision) {
  ASSIGN_OR_RETURN(const std::string name, vision.Choice("hidden_act", {"silu", "swish", "gelu", "gelu_pytorch_tanh",
                                                                        "gelu_new", "quick_gelu"}));
  if (name == "gelu") return vlm::UnaryKind::gelu;
  if (name == "quick_gelu") return vlm::UnaryKind::quick_gelu;
  return name.starts_with("gelu") ? vlm::UnaryKind::gelu_tanh : vlm::UnaryKind::silu;
}

}  // namespace

absl::StatusOr<Tower> ReadTower(const Config& vision, const TowerKeys& keys, const Decoder& decoder) {
  RETURN_IF_ERROR(vision.RequireInteger(vision.Spelling({"in_channels", "in_chans", "num_channels"}), kChannels,
                                        "vlmc supports only RGB images"));
  // Each limit is several times the size in the largest released model.
  Tower tower;
  ASSIGN_OR_RETURN(tower.width, vision.Integer(keys.width, {1, 1 << 13}));
  ASSIGN_OR_RETURN(tower.heads, vision.Integer(keys.heads, {1, 512}));
  const int64_t head_size = tower.width / tower.heads;
  if (tower.width % tower.heads != 0 || head_size % 4 != 0 || head_size > kMaxHeadSize) {
    return vision.Refuse(keys.heads, absl::StrCat("it must divide ", keys.width, ", ", tower.width,
                                                  ", into heads of a multiple of 4 columns, up to ", kMaxHeadSize));
  }
  ASSIGN_OR_RETURN(const int64_t blocks, vision.Integer(keys.blocks, {1, 512}));
  tower.windowed.assign(blocks, false);
  ASSIGN_OR_RETURN(tower.activation, ReadActivation(vision));
  ASSIGN_OR_RETURN(tower.settings.patch_size, vision.Integer("patch_size", {1, 64}));
  ASSIGN_OR_RETURN(tower.settings.merge_size, vision.Integer(keys.merge_size, {1, 8}));
  tower.settings.patch_frames = 1;
  tower.output_size = decoder.hidden_size;
  return tower;
}

absl::StatusOr<int64_t> ReadTowerFfnSize(const Config& vision) {
  return vision.Integer("intermediate_size", {1, 1 << 15});
}

absl::StatusOr<int32_t> ReadTokenId(const Config& config, std::string_view key, const Decoder& decoder) {
  return config.Integer(key, {0, decoder.vocab_size - 1});
}

}  // namespace vlmc::models
