#include <random>

#include "tests/vision/fixtures.h"

namespace vlmc {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

std::vector<int> Axis(const ExpandedPrompt& prompt, int axis) {
  std::vector<int> values;
  values.reserve(prompt.visual.positions.size());
  for (const auto& position : prompt.visual.positions) values.push_back(position[axis]);
  return values;
}

std::string Text(const ExpandedPrompt& prompt) {
  std::string text;
  for (const int32_t id : prompt.tokens) text += ByteTokenizer().TokenBytes(id);
  return text;
}

std::vector<int32_t> PlainTokens(std::string_view text) {
  const std::vector<uint8_t> bytes(text.begin(), text.end());
  return {bytes.begin(), bytes.end()};
}

// Four slices of one token, between two tokens of text on each side.
ExpandedPrompt FourSlices(std::string_view family, double slice_seconds) {
  const Model model(Settings(family));
  const Visual video = model.Video({28, 28}, 8, {.min_pixels = 1, .fps = 2 / slice_seconds});
  return model.Expand("ab<|video_pad|>cd", {video}).value();
}

TEST(PositionsTest, TextResumesAfterAnImagesLargestPosition) {
  const Model model(Settings("qwen2.5"));
  const ExpandedPrompt prompt = model.Expand("ab<|image_pad|>cd", {model.Still({6 * 14, 4 * 14})}).value();
  EXPECT_THAT(Axis(prompt, 0), ElementsAre(0, 1, 2, 2, 2, 2, 2, 2, 5, 6));
  EXPECT_THAT(Axis(prompt, 1), ElementsAre(0, 1, 2, 2, 2, 3, 3, 3, 5, 6));
  EXPECT_THAT(Axis(prompt, 2), ElementsAre(0, 1, 2, 3, 4, 2, 3, 4, 5, 6));
  EXPECT_EQ(prompt.visual.position_shift, -3);
}

// These are the values of transformers 4.49.0, the code at the model's release. 5.17.0 cuts a slice's seconds to a
// whole number, and resumes text as if the video took no time.
TEST(PositionsTest, VideoTimeKeepsFractionsOfASecond) {
  const ExpandedPrompt whole = FourSlices("qwen2.5", 1.0);
  EXPECT_THAT(Axis(whole, 0), ElementsAre(0, 1, 2, 4, 6, 8, 9, 10));
  EXPECT_THAT(Axis(whole, 1), ElementsAre(0, 1, 2, 2, 2, 2, 9, 10));
  EXPECT_EQ(whole.visual.position_shift, 3);
  EXPECT_THAT(Axis(FourSlices("qwen2.5", 0.75), 0), ElementsAre(0, 1, 2, 3, 5, 6, 7, 8));
}

TEST(PositionsTest, Qwen2CountsSlices) {
  EXPECT_THAT(Axis(FourSlices("qwen2", 0.75), 0), ElementsAre(0, 1, 2, 3, 4, 5, 6, 7));
}

TEST(PositionsTest, RefusesPositionsThatSinglePrecisionCannotTellApart) {
  fb::VisionModelT settings = Settings("qwen2.5");
  settings.tokens_per_second = 1000;
  const Model model(settings);
  EXPECT_THAT(Refusal(model.Expand("<|video_pad|>", {model.Video({56, 56}, 20, {.fps = 0.001})})),
              HasSubstr("send shorter ones"));
}

TEST(PromptTest, TextAloneHasNothingVisual) {
  const ExpandedPrompt prompt = Model(Settings("qwen2.5")).Expand("a < b").value();
  EXPECT_EQ(prompt.tokens, PlainTokens("a < b"));
  EXPECT_THAT(prompt.visual.positions, IsEmpty());
  EXPECT_THAT(prompt.visual.pieces, IsEmpty());
}

TEST(PromptTest, SmolVlmSpellsOutFramesAndDuration) {
  fb::VisionModelT settings = Settings("smolvlm");
  settings.sizing.AsTileSizing()->tile_edge = 64;
  const Model model(settings);
  const auto text = [&](int frames, double fps) {
    const Visual video = model.Video({8, 8}, frames, {.fps = fps, .max_frames = frames});
    return Text(model.Expand(model.preprocessor().VideoPartText(), {video}).value());
  };
  EXPECT_THAT(text(19, 1), HasSubstr("of nineteen frames from a 0:00:19 [H:MM:SS] video.\n\nFrame from 00:00:<fake"));
  EXPECT_THAT(text(64, 0.01), HasSubstr("of sixty-four frames from a 1:46:40 "));
  EXPECT_THAT(text(100, 0.001), HasSubstr("of one hundred frames from a 1 day, 3:46:40 "));
  EXPECT_THAT(text(230, 1), HasSubstr("of two hundred and thirty frames"));
}

TEST(PromptTest, ATemplateMustShowEachVisualOnceAndInOrder) {
  const Model model(Settings("qwen2.5"));
  const Visual image = model.Still({56, 56});
  const Visual video = model.Video({56, 56}, 2);
  EXPECT_THAT(Refusal(model.Expand("text", {image})),
              HasSubstr("has 1 image(s) and 0 video(s), but the chat template made room for 0 and 0"));
  EXPECT_THAT(Refusal(model.Expand("<|image_pad|>", {image, image})), HasSubstr("room for 1 and 0"));
  EXPECT_THAT(Refusal(model.Expand("<|image_pad|>")), HasSubstr("has 0 image(s)"));
  EXPECT_THAT(Refusal(model.Expand("<|image_pad|>", {video})), HasSubstr("and 1 video(s)"));
  EXPECT_THAT(Refusal(model.Expand("<|video_pad|><|image_pad|>", {image, video})), HasSubstr("another order"));
}

TEST(PromptTest, FramesMustHaveBeenFitted) {
  const Model model(Settings("qwen2.5"));
  Visual image = model.Still({56, 56});
  image.size = model.Still({112, 56}).size;
  EXPECT_TRUE(absl::IsInternal(model.Expand("<|image_pad|>", {image}).status()));
}

TEST(MarkersTest, ATypedMarkerBesideAnImageStaysText) {
  const Model model(Settings("qwen2.5"));
  const std::string typed = "<|vision_start|><|image_pad|>";
  const std::string rendered = model.preprocessor().Protect(typed) + "<|image_pad|><|im_end|>";
  std::vector<int32_t> expected = PlainTokens(typed);
  expected.insert(expected.end(), 4, ByteTokenizer().TokenId("<|image_pad|>").value_or(-1));
  expected.push_back(ByteTokenizer().TokenId("<|im_end|>").value_or(-1));
  EXPECT_EQ(model.Expand(rendered, {model.Still({56, 56})})->tokens, expected);
}

TEST(MarkersTest, PartsThatATemplateTrimsAndJoinsMakeNoMarker) {
  const Model model(Settings("qwen2.5"));
  std::string first = model.preprocessor().Protect("<|image_\u3000");
  first.resize(first.size() - std::string_view("\u3000").size());
  EXPECT_EQ(model.Expand(first + model.preprocessor().Protect("pad|>"))->tokens, PlainTokens("<|image_pad|>"));
}

TEST(MarkersTest, AnyTextCutIntoAnyPartsComesThroughUnchanged) {
  std::mt19937 random(3);
  for (const auto& [family, markers] :
       {std::pair<const char*, std::vector<std::string>>{
            "qwen3", {"<|image_pad|>", "<|video_pad|>", "<|vision_start|>", "<|vision_end|>"}},
        {"smolvlm", {"<image>", "<video>", "<fake_token_around_image>", "<global-img>", "<row_1_col_1>"}}}) {
    const Model model(Settings(family));
    std::vector<std::string> words = {"<", "<|", " ", "\uFDD0", "é"};
    words.insert(words.end(), markers.begin(), markers.end());
    for (int trial = 0; trial < 300; ++trial) {
      std::string text;
      for (int word = 0; word < 6; ++word) text += words[random() % words.size()];
      std::string rendered;
      for (size_t begin = 0, end = 0; begin < text.size(); begin = end) {
        end = std::min<size_t>(begin + 1 + random() % 30, text.size());
        while ((text[end] & 0xC0) == 0x80) ++end;
        rendered += model.preprocessor().Protect(text.substr(begin, end - begin));
      }
      ASSERT_EQ(model.Expand(rendered).value().tokens, PlainTokens(text)) << text;
    }
  }
}

TEST(CreateTest, RefusesSettingsThatCannotWork) {
  const auto refusal = [](std::string_view family, void (*edit)(fb::VisionModelT&), int64_t max_patches = 65536) {
    fb::VisionModelT settings = Settings(family);
    edit(settings);
    const PackedSettings packed(settings);
    return Refusal(Preprocessor::Create(packed.get(), ByteTokenizer(), max_patches, 1000));
  };
  EXPECT_THAT(refusal("qwen2", [](auto& model) { model.merge_size = 0; }), HasSubstr("merge_size 0"));
  EXPECT_THAT(refusal("qwen2", [](auto& model) { model.image_token_id = 'a'; }), HasSubstr("image token is 97"));
  EXPECT_THAT(refusal("qwen2", [](auto& model) { model.video_token_id = 9999; }), HasSubstr("video token is 9999"));
  EXPECT_THAT(refusal("qwen2", [](auto& model) { model.end_token_id = -1; }), HasSubstr("vision end token is -1"));
  EXPECT_THAT(refusal("smolvlm", [](auto&) {}, 1023), HasSubstr("must be 1024 to"));
}

}  // namespace
}  // namespace vlmc
