#include <numeric>
#include <random>

#include "plan/ports.h"
#include "tests/vision/fixtures.h"

namespace vlmc {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::Not;

// The first patch of each span, and then the end of the last.
std::vector<int> Boundaries(const std::vector<int32_t>& spans) {
  std::vector<int> boundaries = {0};
  for (int patch = 0; size_t{2} * patch < spans.size(); ++patch) {
    if (patch == boundaries.back()) boundaries.push_back(spans[size_t{2} * patch + 1] + 1);
    EXPECT_EQ(spans[size_t{2} * patch], boundaries[boundaries.size() - 2]);
    EXPECT_EQ(spans[size_t{2} * patch + 1], boundaries.back() - 1);
  }
  return boundaries;
}

VisualPiece OnlyPiece(const Model& model, const Visual& visual) {
  const ExpandedPrompt prompt = model.Expand(visual.video ? "<|video_pad|>" : "<|image_pad|>", {visual}).value();
  EXPECT_EQ(prompt.visual.pieces.size(), 1);
  return prompt.visual.pieces.at(0);
}

TEST(PiecesTest, ATokensPatchesAreConsecutive) {
  const Model model(Settings("qwen2"));
  EXPECT_THAT(OnlyPiece(model, model.Still({56, 28}, {.min_pixels = 1})).patch_positions,
              ElementsAre(0, 0, 0, 0, 0, 1, 0, 1, 0, 0, 1, 1, 0, 0, 2, 0, 0, 3, 0, 1, 2, 0, 1, 3));
}

TEST(PiecesTest, WindowsAtTheEdgesAreSmaller) {
  const Model model(Settings("qwen2.5"));
  const VisualPiece piece = OnlyPiece(model, model.Still({12 * 14, 10 * 14}));
  std::vector<int> order(30);
  for (int token = 0; token < 30; ++token) order.at(piece.rows.at(token)) = token;
  EXPECT_THAT(order, ElementsAre(0, 1, 2, 3, 6, 7, 8, 9, 12, 13, 14, 15, 18, 19, 20, 21, 4, 5, 10, 11, 16, 17, 22, 23,
                                 24, 25, 26, 27, 28, 29));
  EXPECT_THAT(Boundaries(piece.window_spans), ElementsAre(0, 64, 96, 112, 120));
  EXPECT_THAT(Boundaries(piece.image_spans), ElementsAre(0, 120));
}

TEST(PiecesTest, EachPatchHoldsThePixelsAtItsPosition) {
  std::mt19937 random(2);
  for (const int side : {1, 5, 14, 16, 20}) {
    for (const ImageSize tokens : {ImageSize{1, 1}, {1, 6}, {9, 5}}) {
      fb::VisionModelT settings = Settings("qwen2.5");
      settings.patch_size = side;
      const Model model(settings);
      const ImageSize size = {tokens.width * 2 * side, tokens.height * 2 * side};
      Visual video = model.Video(size, 3, {.min_pixels = 1});
      for (Image& frame : video.frames) std::ranges::generate(frame.rgb, std::ref(random));
      const VisualPiece piece = OnlyPiece(model, video);
      ASSERT_EQ(piece.patches, 2 * 4 * tokens.pixels());

      std::vector<uint8_t> expected;
      for (int patch = 0; patch < piece.patches; ++patch) {
        for (int plane = 0; plane < 6; ++plane) {
          // The odd frame fills both halves of its slice.
          const Image& frame = video.frames[patch < piece.patches / 2 ? plane % 2 : 2];
          for (int pixel = 0; pixel < side * side; ++pixel) {
            const int y = piece.patch_positions[3 * patch + 1] * side + pixel / side;
            const int x = piece.patch_positions[3 * patch + 2] * side + pixel % side;
            expected.push_back(frame.rgb[3 * (y * size.width + x) + plane / 2]);
          }
        }
      }
      EXPECT_TRUE(std::ranges::equal(piece.pixels, expected)) << side << " " << tokens.width << " " << tokens.height;
    }
  }
}

TEST(PiecesTest, ALongVideoIsCutBetweenSlices) {
  const Model model(Settings("qwen2.5"), /*max_patches=*/80);
  const ExpandedPrompt prompt = model.Expand("ab<|video_pad|>c", {model.Video({84, 56}, 14)}).value();
  ASSERT_EQ(prompt.visual.pieces.size(), 3);
  int next_token = 2;
  for (const VisualPiece& piece : prompt.visual.pieces) {
    EXPECT_EQ(piece.first_token, next_token);
    next_token += piece.tokens;
    std::vector<int32_t> slots(piece.patches);
    std::iota(slots.begin(), slots.end(), 0);
    EXPECT_EQ(piece.patch_slots, slots);
  }
  EXPECT_EQ(next_token, prompt.tokens.size() - 1);
  EXPECT_THAT(Boundaries(prompt.visual.pieces[1].image_spans), ElementsAre(0, 24, 48, 72));
  EXPECT_THAT(Boundaries(prompt.visual.pieces[2].image_spans), ElementsAre(0, 24));
}

TEST(PiecesTest, SmallImagesShareAJobAndALargeOneHasItsOwn) {
  const Model model(Settings("qwen2"));
  const Visual small = model.Still({56, 56});
  const ExpandedPrompt prompt = model
                                    .Expand("a<|image_pad|>bc<|image_pad|><|image_pad|><|image_pad|>",
                                            {small, small, model.Still({65 * 28, 64 * 28}), small})
                                    .value();
  ASSERT_EQ(prompt.visual.pieces.size(), 3);
  EXPECT_THAT(prompt.visual.pieces[0].rows, ElementsAre(0, 1, 2, 3, -1, -1, 4, 5, 6, 7));
  EXPECT_GT(prompt.visual.pieces[1].patches, Preprocessor::kPiecePatches);
}

TEST(PiecesTest, ImagesThatAreNotSmallShareNoJob) {
  const Model model(Settings("qwen2"));
  const auto jobs = [&](int columns) {
    const Visual image = model.Still({columns * 28, 16 * 28});
    return model.Expand("<|image_pad|><|image_pad|>", {image, image}).value().visual.pieces.size();
  };
  EXPECT_EQ(jobs(15), 1);
  EXPECT_EQ(jobs(16), 2);
}

TEST(PiecesTest, AJobGetsOnlyThePortsThatItsTowerHas) {
  const auto ports_of = [](std::string_view family) {
    const Model model(Settings(family));
    const VisualPiece piece = OnlyPiece(model, model.Still({64, 64}));
    std::vector<std::string> names;
    for (const auto& [name, bytes] : piece.Inputs()) names.emplace_back(name);
    return names;
  };
  EXPECT_THAT(ports_of("qwen2.5"), testing::AllOf(Contains(ports::kWindowSpans), Not(Contains(ports::kTableRows))));
  EXPECT_THAT(ports_of("qwen3"), testing::AllOf(Contains(ports::kTableRows), Not(Contains(ports::kWindowSpans))));
}

}  // namespace
}  // namespace vlmc
