// SmolVLM and SmolVLM2: a SigLIP tower over tiles, and a Llama. Idefics3 is the same architecture.
#include "compiler/models/families.h"
#include "support/status.h"

namespace vlmc::models {

using checkpoint::Config;

absl::StatusOr<Decoder> ReadSmolVlmDecoder(const Config& config) {
  ASSIGN_OR_RETURN(const Config text, config.Section("text_config"));
  RETURN_IF_ERROR(text.Choice("model_type", {"llama"}).status());
  constexpr char kDefaults[] = R"({"vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008,
    "num_hidden_layers": 32, "num_attention_heads": 32})";
  ASSIGN_OR_RETURN(Decoder decoder, ReadLlama(config.WithDefaults(kDefaults)));
  decoder.roots = {"model.text_model"};
  return decoder;
}

absl::StatusOr<Tower> ReadSmolVlmTower(const Config& config, const Decoder& decoder) {
  ASSIGN_OR_RETURN(Config vision, config.Section("vision_config"));
  vision = vision.WithDefaults(R"({"hidden_size": 1152, "intermediate_size": 3072, "num_hidden_layers": 12,
    "num_attention_heads": 16, "image_size": 224, "patch_size": 32, "hidden_act": "gelu_pytorch_tanh",
    "layer_norm_eps": 1e-6})");
  // The tower's own keys are all settled by now, so only these two come from the outer level.
  vision = vision.Over(config).WithDefaults(R"({"scale_factor": 2, "image_token_id": 128257})");
  const TowerKeys keys = {.width = "hidden_size",
                          .heads = "num_attention_heads",
                          .blocks = "num_hidden_layers",
                          .merge_size = "scale_factor"};
  ASSIGN_OR_RETURN(Tower tower, ReadTower(vision, keys, decoder));
  ASSIGN_OR_RETURN(tower.ffn_size, ReadTowerFfnSize(vision));
  ASSIGN_OR_RETURN(tower.norm_epsilon, vision.Real("layer_norm_eps", {0, 1}));
  tower.patch_bias = tower.flat_patches = true;
  tower.names = {.roots = {"model"},
                 .patch_embedding = "vision_model.embeddings.patch_embedding",
                 .position_table = "vision_model.embeddings.position_embedding",
                 .blocks = "vision_model.encoder.layers",
                 .attention_norm = "layer_norm1",
                 .qkv = {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"},
                 .attention_output = "self_attn.out_proj",
                 .mlp_norm = "layer_norm2",
                 .mlp = MlpNames{"mlp.fc1", "mlp.fc2"},
                 .merger_norm = "vision_model.post_layernorm",
                 .merger_mlp = {.down = "connector.modality_projection.proj"}};

  fb::VisionModelT& settings = tower.settings;
  fb::TileSizingT tiles;
  ASSIGN_OR_RETURN(tiles.tile_edge, vision.Integer("image_size", {settings.patch_size, kMaxTileEdge}));
  settings.table_side = tiles.tile_edge / settings.patch_size;
  if (settings.table_side % settings.merge_size != 0) {
    return vision.Refuse("scale_factor",
                         absl::StrCat("it must divide the ", settings.table_side, " patches of a tile's side"));
  }
  ASSIGN_OR_RETURN(settings.image_token_id, ReadTokenId(vision, "image_token_id", decoder));
  settings.resampling = fb::Resampling::Lanczos;
  tiles.longest_edge = tiles.video_longest_edge = 4 * tiles.tile_edge;
  tiles.video_fps = 1;
  tiles.video_max_frames = 64;
  settings.sizing.Set(tiles);
  return tower;
}

}  // namespace vlmc::models
