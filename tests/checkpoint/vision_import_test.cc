#include "compiler/models/import.h"
#include "dialects/vlm.h"
#include "mlir/IR/Verifier.h"
#include "support/json.h"
#include "tests/checkpoint/fixtures.h"

namespace vlmc::checkpoint {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::ElementsAreArray;
using testing::HasSubstr;
using testing::Pair;

// The released configs' own sizes, with one or three text layers and every key that is at its default left out.
constexpr char kQwen2Vl72b[] = R"({"model_type": "qwen2_vl", "num_hidden_layers": 1, "intermediate_size": 29696,
  "quantization_config": {"quant_method": "awq", "bits": 4},
  "vision_config": {"hidden_size": 8192, "in_chans": 3, "model_type": "qwen2_vl", "spatial_patch_size": 14}})";
constexpr char kQwen25Vl3b[] = R"({"model_type": "qwen2_5_vl", "num_hidden_layers": 1, "hidden_size": 2048,
  "num_attention_heads": 16, "num_key_value_heads": 2, "intermediate_size": 11008, "vocab_size": 151936,
  "vision_config": {"hidden_size": 1280, "out_hidden_size": 2048}})";
constexpr char kQwen3Vl8b[] = R"({"model_type": "qwen3_vl", "vision_config": {"out_hidden_size": 4096},
  "text_config": {"num_hidden_layers": 3, "num_key_value_heads": 8, "intermediate_size": 12288}})";
constexpr char kSmolVlm2b[] = R"({"model_type": "smolvlm", "scale_factor": 3, "image_token_id": 49190,
  "text_config": {"num_hidden_layers": 1, "hidden_size": 2048, "intermediate_size": 8192, "vocab_size": 49280},
  "vision_config": {"num_hidden_layers": 27, "intermediate_size": 4304, "image_size": 384, "patch_size": 14}})";

class VisionImport : public testing::Test {
 protected:
  // `changes` are members of config.json, and are merged into its objects.
  absl::StatusOr<ImportedModel> Run(const char* base, const std::string& changes = "") {
    Json config = Json::parse(base);
    config.update(Json::parse("{" + changes + "}"), /*merge_objects=*/true);
    folder_.Write("config.json", config.dump());
    return ImportCheckpoint(folder_.path(), options_, context_);
  }

  fb::VisionModelT Settings(const char* base) { return *Run(base).value().text->vision; }

  std::vector<int64_t> Areas(const char* base) {
    const fb::AreaSizingT area = *Settings(base).sizing.AsAreaSizing();
    return {area.min_pixels, area.max_pixels, area.video_min_pixels, area.video_max_pixels};
  }

  static std::map<std::string, Shape> Shapes(const ImportedModel& model) {
    EXPECT_TRUE(mlir::succeeded(mlir::verify(*model.module)));
    std::map<std::string, Shape> shapes;
    model.module.get().walk([&](vlm::WeightOp op) { shapes[op.getKey().str()] = op.getType().getShape(); });
    return shapes;
  }

  static std::vector<int32_t> TextAxes(const ImportedModel& model) {
    auto forward = model.module.get().lookupSymbol<mlir::func::FuncOp>("forward");
    vlm::RopeTableOp table = *forward.getOps<vlm::RopeTableOp>().begin();
    const auto axes = table.getAxes().getDefiningOp<vlm::ConstantOp>().getValue().getValues<int32_t>();
    return {axes.begin(), axes.end()};
  }

  Folder folder_;
  ImportOptions options_{.dummy_weights = true};
  mlir::MLIRContext context_{mlir::MLIRContext::Threading::DISABLED};
};

TEST_F(VisionImport, Qwen2VlNeedsFourKeysAndLeavesADummyTowerInFloats) {
  const auto shapes = Shapes(Run(kQwen2Vl72b).value());
  EXPECT_THAT(shapes, Contains(Pair("visual.patch_embed.proj.weight", ElementsAre(1280, 1176))));
  EXPECT_THAT(shapes, Contains(Pair("visual.blocks.31.mlp.fc1.weight", ElementsAre(5120, 1280))));
  EXPECT_THAT(shapes, Contains(Pair("visual.merger.mlp.2.weight", ElementsAre(8192, 5120))));
  EXPECT_THAT(shapes, Contains(Pair("model.layers.0.self_attn.k_proj.qweight", ElementsAre(1024, 8192))));
}

TEST_F(VisionImport, Qwen25VlHasWindowsButInFourBlocks) {
  const ImportedModel model = Run(kQwen25Vl3b).value();
  EXPECT_THAT(Shapes(model), Contains(Pair("visual.blocks.0.mlp.up_proj.bias", ElementsAre(3420))));
  std::vector<uint64_t> longest;
  model.module.get().walk([&](vlm::SpanAttentionOp op) { longest.push_back(op.getLongest()); });
  std::vector<uint64_t> expected(32, 64);
  for (const int block : {7, 15, 23, 31}) expected[block] = 0;
  EXPECT_EQ(longest, expected);

  const fb::VisionModelT& vision = *model.text->vision;
  EXPECT_EQ(vision.window_tokens, 4);
  EXPECT_EQ(vision.tokens_per_second, 4);
  EXPECT_EQ(vision.pool_rows, 16384 + 2048);
  EXPECT_THAT((std::array{vision.start_token_id, vision.end_token_id, vision.image_token_id, vision.video_token_id}),
              ElementsAre(151652, 151653, 151655, 151656));
  const std::vector<int32_t> axes = TextAxes(model);
  EXPECT_THAT((std::array{axes[15], axes[16], axes[39], axes[40], axes[63]}), ElementsAre(0, 1, 1, 2, 2));
}

TEST_F(VisionImport, Qwen3VlInterleavesWhateverTheFlagSays) {
  const ImportedModel model = Run(kQwen3Vl8b, R"("rope_scaling": {"mrope_interleaved": false})").value();
  std::vector<int32_t> expected(64, 0);
  for (int pair = 0; pair < 60; ++pair) expected[pair] = pair % 3;
  EXPECT_THAT(TextAxes(model), ElementsAreArray(expected));
  EXPECT_THAT(Shapes(model), Contains(Pair("visual.deepstack_merger_list.2.norm.weight", ElementsAre(4608))));
  EXPECT_EQ(model.text->vision->results, 4);
  EXPECT_EQ(model.text->vision->table_side, 48);
}

TEST_F(VisionImport, SmolVlmTakesItsTilesFromTheProcessor) {
  EXPECT_EQ(Settings(kSmolVlm2b).sizing.AsTileSizing()->longest_edge, 1536);
  EXPECT_EQ(Settings(kSmolVlm2b).pool_rows, 17 * 81 + 2048);
  folder_.Write("preprocessor_config.json", R"({"size": {"longest_edge": 768}, "do_image_splitting": false,
    "video_sampling": {"fps": 2, "max_frames": 32, "video_size": {"longest_edge": 384}}})");
  const fb::TileSizingT tiles = *Settings(kSmolVlm2b).sizing.AsTileSizing();
  EXPECT_EQ(tiles.longest_edge, 768);
  EXPECT_FALSE(tiles.splits);
  EXPECT_EQ(tiles.video_fps, 2);
  EXPECT_EQ(tiles.video_max_frames, 32);
  options_.max_pixels = 1200 * 1200;
  EXPECT_EQ(Settings(kSmolVlm2b).sizing.AsTileSizing()->longest_edge, 3 * 384);
}

TEST_F(VisionImport, ReadsPixelLimitsInEverySpelling) {
  EXPECT_THAT(Areas(kQwen25Vl3b), ElementsAre(3136, 12845056, 3136, 12845056));
  EXPECT_THAT(Areas(kQwen3Vl8b), ElementsAre(65536, 16777216, 4096, 25165824));
  folder_.Write("preprocessor_config.json", R"({"patch_size": 14})");
  EXPECT_THAT(Areas(kQwen25Vl3b), ElementsAre(3136, 1003520, 3136, 1003520));
  folder_.Write("preprocessor_config.json", R"({"size": {"min_pixels": 1000, "max_pixels": 2000}})");
  EXPECT_THAT(Areas(kQwen25Vl3b), ElementsAre(1000, 2000, 1000, 2000));
  folder_.Write("preprocessor_config.json",
                R"({"max_pixels": 3000, "min_pixels": null, "size": {"shortest_edge": 1001, "longest_edge": 2001}})");
  folder_.Write("video_preprocessor_config.json", R"({"size": {"shortest_edge": 1002, "longest_edge": 2002}})");
  folder_.Write("processor_config.json", R"({"processor_class": "Qwen2_5_VLProcessor"})");
  EXPECT_THAT(Areas(kQwen25Vl3b), ElementsAre(1001, 3000, 1002, 2002));
  folder_.Write("processor_config.json", R"({"image_processor": {"min_pixels": 5000, "max_pixels": 1e12},
                                             "video_processor": {"min_pixels": 7, "max_pixels": 8}})");
  EXPECT_THAT(Areas(kQwen25Vl3b), ElementsAre(5000, 51380224, 7, 8));
  options_.max_pixels = 4000;
  EXPECT_THAT(Areas(kQwen25Vl3b), ElementsAre(4000, 4000, 7, 8));
  EXPECT_EQ(Settings(kQwen25Vl3b).pool_rows, 5 + 2048);
}

TEST_F(VisionImport, ChecksMaxPixels) {
  options_.max_pixels = 783;
  EXPECT_EQ(ErrorOf(Run(kQwen25Vl3b)), "--max-pixels is 783, but for this model it must be from 784 to 51380224");
  EXPECT_THAT(ErrorOf(Run(kSmolVlm2b)), HasSubstr("it must be from 147456 to"));
  EXPECT_EQ(ErrorOf(Run(kQwen25Vl3b, R"("model_type": "qwen2")")),
            "--max-pixels is for vision models, but this is a Qwen2ForCausalLM");
}

TEST_F(VisionImport, TheProcessorsTemplateComesFirst) {
  folder_.Write("chat_template.jinja", "jinja");
  EXPECT_EQ(Run(kQwen25Vl3b).value().text->chat_template, "jinja");
  folder_.Write("chat_template.json", R"({"chat_template": "json"})");
  EXPECT_EQ(Run(kQwen25Vl3b).value().text->chat_template, "json");
  EXPECT_EQ(Run(kQwen25Vl3b, R"("model_type": "qwen2")").value().text->chat_template, "jinja");
  folder_.Write("processor_config.json", R"({"chat_template": "{% if %}"})");
  EXPECT_THAT(ErrorOf(Run(kQwen25Vl3b)), HasSubstr("processor_config.json: chat_template: chat template, line 1"));
}

TEST_F(VisionImport, RefusesConfigsByKey) {
  for (const auto& [base, changes, message] : std::vector<std::tuple<const char*, std::string, std::string>>{
           {kQwen2Vl72b, R"("in_chans": 4)", "vision_config.in_chans is 4, but vlmc supports only RGB"},
           {kQwen2Vl72b, R"("hidden_size": 1280)", "hidden_size is 1280, but the text model's hidden_size is 8192"},
           {kQwen2Vl72b, R"("hidden_act": "relu2")", R"(hidden_act is "relu2", but vlmc supports only)"},
           {kQwen2Vl72b, R"("embed_dim": 1000)", "num_heads is 16 by default, but it must divide embed_dim, 1000,"},
           {kQwen2Vl72b, R"("patch_size": [14, 16])", "patch_size is [14,16], but an integer from 1 to 64"},
           {kQwen2Vl72b, R"("depth": 1e9)", "but an integer from 1 to 512 is expected"},
           {kQwen2Vl72b, R"("rope_parameters": {"rope_type": "yarn"})", "vlmc supports only axial"},
           {kQwen25Vl3b, R"("hidden_act": "gelu")", "vlmc supports only silu, swish"},
           {kQwen25Vl3b, R"("window_size": 27)", "window_size is 27, but an integer from 28 to"},
           {kQwen3Vl8b, R"("num_position_embeddings": 2300)", "is 2300, but a square is expected"},
           {kQwen3Vl8b, R"("depth": 24)", "is [8,16,24] by default, but ascending blocks from 0 to 23"},
           {kQwen3Vl8b, R"("deepstack_visual_indexes": [2, 2])", "ascending blocks"},
           {kQwen3Vl8b, R"("deepstack_visual_indexes": [1, 2, 3, 4])", "at most one for each text layer"},
           {kSmolVlm2b, R"("image_size": 392)", "scale_factor is 3, but it must divide the 28 patches"},
       }) {
    EXPECT_THAT(ErrorOf(Run(base, R"("vision_config": {)" + changes + "}")), HasSubstr(message));
  }
  EXPECT_THAT(ErrorOf(Run(kQwen25Vl3b, R"("vocab_size": 1000)")),
              HasSubstr("vision_start_token_id is 151652 by default, but an integer from 0 to 999"));
  EXPECT_THAT(ErrorOf(Run(kQwen25Vl3b, R"("rope_scaling": {"mrope_interleaved": true})")),
              HasSubstr("mrope_interleaved is true"));
  EXPECT_THAT(ErrorOf(Run(kSmolVlm2b, R"("text_config": {"model_type": "gemma"})")),
              HasSubstr("vlmc supports only llama"));
}

TEST_F(VisionImport, RefusesProcessorsByKey) {
  for (const auto& [base, members, message] : std::vector<std::tuple<const char*, std::string, std::string>>{
           {kQwen25Vl3b, R"("patch_size": 16)",
            "preprocessor_config.json: patch_size is 16, but config.json implies 14"},
           {kQwen25Vl3b, R"("do_resize": false)", "do_resize is false"},
           {kQwen25Vl3b, R"("resample": 2)", "resample is 2, but vlmc supports only 1 (Lanczos) and 3 (bicubic)"},
           {kQwen25Vl3b, R"("image_std": [1, 0, 1])", "image_std is [1,0,1], but numbers from 0.001 to 255"},
           {kQwen25Vl3b, R"("image_mean": [0, 0])", "one number, or one for each of RGB"},
           {kQwen25Vl3b, R"("min_pixels": 0)", "min_pixels is 0"},
           {kSmolVlm2b, R"("max_image_size": {"longest_edge": 512})", "image_size in config.json is 384"},
           {kSmolVlm2b, R"("size": {"height": 9, "width": 9})", "size.longest_edge is missing"},
       }) {
    folder_.Write("preprocessor_config.json", "{" + members + "}");
    EXPECT_THAT(ErrorOf(Run(base)), HasSubstr(message));
  }
  folder_.Remove("preprocessor_config.json");
  folder_.Write("video_preprocessor_config.json", R"({"image_mean": 0.5})");
  EXPECT_THAT(ErrorOf(Run(kQwen25Vl3b)), HasSubstr("the image and video processors differ"));
}

TEST_F(VisionImport, RefusesATokenizerWithoutTheMarkers) {
  folder_.Write("tokenizer.json", R"({"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
    "decoder": {"type": "ByteLevel"}, "model": {"type": "BPE", "vocab": {"a": 0}, "merges": []}})");
  EXPECT_THAT(ErrorOf(Run(kQwen25Vl3b)), HasSubstr("tokenizer.json: has no marker such as <image> with the id 151655"));
}

}  // namespace
}  // namespace vlmc::checkpoint
