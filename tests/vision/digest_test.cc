#include <set>

#include "absl/strings/str_cat.h"
#include "runtime/engine/media.h"
#include "tests/vision/fixtures.h"

namespace vlmc {
namespace {

// A BMP of one grey.
std::string Picture(uint8_t grey, uint32_t side = 112) {
  const uint32_t header[] = {0, 0, 54, 40, side, side, 24 << 16 | 1, 0, 0, 0, 0, 0, 0};
  return absl::StrCat("BM", AsText(std::as_bytes(std::span(header))),
                      std::string(size_t{3} * side * side, static_cast<char>(grey)));
}

Media Still(uint8_t grey, const VisualOptions& options = {}, uint32_t side = 112) {
  return {.files = {Picture(grey, side)}, .options = options};
}

Media Frames(const std::vector<uint8_t>& greys, const VisualOptions& options = {}) {
  Media media = {.kind = Media::Kind::kFrames, .options = options};
  for (const uint8_t grey : greys) media.files.push_back(Picture(grey));
  return media;
}

// Each of `media` follows `text`.
VisualPrompt Prepare(const Model& model, const std::vector<Media>& media, std::string_view text = "") {
  const std::string_view tiled_video = model.preprocessor().VideoPartText();
  const std::string_view image = tiled_video.empty() ? "<|image_pad|>" : "<image>";
  const std::string_view video = tiled_video.empty() ? "<|video_pad|>" : tiled_video;
  std::string prompt;
  for (const Media& item : media) absl::StrAppend(&prompt, text, item.kind == Media::Kind::kImage ? image : video);
  StageTimes times;
  return model.Expand(prompt, DecodeMedia(model.sizer(), media, 32768, times, nullptr).value()).value().visual;
}

void ExpectAllDiffer(const std::vector<VisualPrompt>& prompts) {
  std::set<Digest> spans = {Digest{}};
  std::set<Digest> pieces = {Digest{}};
  for (size_t index = 0; index < prompts.size(); ++index) {
    EXPECT_TRUE(spans.insert(prompts[index].spans.at(0).digest).second) << index;
    for (const VisualPiece& piece : prompts[index].pieces) EXPECT_TRUE(pieces.insert(piece.digest).second) << index;
  }
}

TEST(DigestTest, EachInputOfARequestCounts) {
  for (const char* family : {"qwen2", "qwen2.5", "qwen3", "smolvlm"}) {
    SCOPED_TRACE(family);
    const Model model(Settings(family));
    std::vector<VisualPrompt> prompts;
    for (const Media& media : {Still(1), Still(2), Still(1, {.min_pixels = 1 << 19, .low_detail = true}), Frames({1}),
                               Frames({1, 2}), Frames({2, 1}), Frames({1, 3}), Frames({1, 2}, {.fps = 5}),
                               Frames({1, 2, 2}), Frames({1, 2, 2}, {.max_frames = 2})}) {
      prompts.push_back(Prepare(model, {media}));
    }
    ExpectAllDiffer(prompts);
  }
}

TEST(DigestTest, TheShapeAndTheSamplingOfOneFileCount) {
  const Model model(Settings("qwen2.5"));
  const auto prepare = [&](ImageSize size, const FrameSampling& sampling) {
    Visual video = model.Video(size, 2);
    video.video = sampling;
    return model.Expand("<|video_pad|>", {video}).value().visual;
  };
  ExpectAllDiffer({prepare({56, 84}, {{0, 5}, 2, 9}), prepare({84, 56}, {{0, 5}, 2, 9}),
                   prepare({84, 84}, {{0, 5}, 2, 9}), prepare({56, 84}, {{0, 6}, 2, 9}),
                   prepare({56, 84}, {{0, 5}, 3, 9}), prepare({56, 84}, {{0, 5}, 2, 8})});
}

TEST(DigestTest, ThePiecesOfOneVideoDiffer) {
  const VisualPrompt prompt = Prepare(Model(Settings("qwen2"), /*max_patches=*/64), {Frames({1, 2, 3, 4, 5, 6})});
  ASSERT_EQ(prompt.pieces.size(), 3);
  ExpectAllDiffer({prompt});
}

TEST(DigestTest, ASharedPieceDependsOnItsImagesAndTheirOrderAlone) {
  const Model model(Settings("qwen2"));
  const auto digest = [&](const std::vector<Media>& media, std::string_view text = "") {
    return Prepare(model, media, text).pieces.at(0).digest;
  };
  EXPECT_EQ(digest({Still(1), Still(2)}), digest({Still(1), Still(2)}, "and"));
  EXPECT_NE(digest({Still(1), Still(2)}), digest({Still(2), Still(1)}));
  EXPECT_NE(digest({Still(1), Still(2)}), digest({Still(1), Still(3)}));
  EXPECT_NE(digest({Still(1), Still(2)}), digest({Still(1)}));
}

TEST(DigestTest, ALargeImageIsTheSameInAnyCompany) {
  const Model model(Settings("qwen2.5"));
  const VisualPrompt alone = Prepare(model, {Still(1, {}, 448)});
  const VisualPrompt among = Prepare(model, {Still(2), Still(1, {}, 448), Still(3)}, "look");
  EXPECT_EQ(among.spans.at(1).digest, alone.spans.at(0).digest);
  EXPECT_EQ(among.pieces.at(1).digest, alone.pieces.at(0).digest);
}

TEST(DigestTest, ASpanReachesFromAVisualsFirstTokenToItsLast) {
  for (const char* family : {"qwen2.5", "qwen3", "smolvlm"}) {
    const Model model(Settings(family));
    const VisualPrompt prompt = Prepare(model, {Frames({1, 2, 3, 4}), Still(1, {}, 512)}, "look");
    ASSERT_EQ(prompt.spans.size(), 2);
    const auto end_of = [](const VisualPiece& piece) { return piece.first_token + std::ssize(piece.rows); };
    EXPECT_EQ(prompt.spans[0].first_token, prompt.pieces.at(0).first_token) << family;
    EXPECT_EQ(prompt.spans[0].end_token, end_of(prompt.pieces.at(0))) << family;
    EXPECT_EQ(prompt.spans[1].first_token, prompt.pieces.at(1).first_token) << family;
    EXPECT_EQ(prompt.spans[1].end_token, end_of(prompt.pieces.back())) << family;
  }
}

}  // namespace
}  // namespace vlmc
