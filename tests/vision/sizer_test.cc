#include <cmath>
#include <random>

#include "tests/vision/fixtures.h"

namespace vlmc {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

// Height by width.
std::vector<std::string> Sizes(const Model& model, const VisualOptions& options = {}) {
  std::vector<std::string> sizes;
  for (const auto& [height, width] :
       {std::pair{1, 1}, {70, 70}, {98, 126}, {27, 332}, {14, 500}, {1080, 1920}, {3024, 4032}}) {
    const ImageSize size = model.sizer().SizeImage({width, height}, options).value().processed;
    sizes.push_back(absl::StrCat(size.height, "x", size.width));
  }
  return sizes;
}

TEST(SizerTest, RoundsTiesToEvenAndKeepsTheAreaWithinLimits) {
  const Model qwen(Settings("qwen2.5"));
  EXPECT_THAT(Sizes(qwen), ElementsAre("56x56", "56x56", "112x112", "28x336", "28x336", "1092x1932", "3024x4032"));
  EXPECT_THAT(Sizes(qwen, {.max_pixels = 1003520}),
              ElementsAre("56x56", "56x56", "112x112", "28x336", "28x336", "728x1316", "840x1148"));
  EXPECT_THAT(Sizes(Model(Settings("qwen3"))),
              ElementsAre("256x256", "256x256", "256x320", "96x928", "64x1536", "1088x1920", "3008x4032"));
}

TEST(SizerTest, APlansLimitActsLikeMaxPixels) {
  const Model small(Settings("qwen2.5"), /*max_patches=*/1003520 / 196);
  EXPECT_EQ(Sizes(small), Sizes(Model(Settings("qwen2.5")), {.max_pixels = 1003520}));
  EXPECT_EQ(Sizes(small, {.max_pixels = INT64_MAX}), Sizes(small));
  EXPECT_THAT(Refusal(small.sizer().SizeImage({100, 100}, {.min_pixels = 1003521})), HasSubstr("--max-pixels"));
}

TEST(SizerTest, ALimitThatWasAskedForWinsOverTheModels) {
  const Model model(Settings("qwen3"), 1 << 20);
  EXPECT_EQ(model.sizer().SizeImage({64, 64}, {.max_pixels = 4096})->tokens, 4);
  EXPECT_EQ(model.sizer().SizeImage({8192, 8192}, {.min_pixels = 8192 * 8192})->tokens, 256 * 256);
}

TEST(SizerTest, LowDetailTakesFewTokensOrOneTile) {
  EXPECT_EQ(Model(Settings("qwen2")).sizer().SizeImage({4000, 4000}, {.low_detail = true})->tokens, kLowDetailTokens);
  const Model tiled(Settings("smolvlm"));
  EXPECT_EQ(tiled.sizer().SizeImage({400, 300}, {})->tokens, 13 * 64);
  EXPECT_EQ(tiled.sizer().SizeImage({400, 300}, {.low_detail = true})->tokens, 64);
}

TEST(SizerTest, EverySliceFitsOneJobWhateverIsAsked) {
  std::mt19937 random(1);
  const auto up_to = [&](double most) {
    return static_cast<int>(std::pow(most, std::uniform_real_distribution<double>()(random)));
  };
  const auto maybe = [&](double most) {
    return random() % 2 == 0 ? std::optional<int64_t>(up_to(most)) : std::nullopt;
  };
  int accepted = 0;
  for (int trial = 0; trial < 4000; ++trial) {
    const fb::VisionModelT settings = Settings(trial % 2 == 0 ? "qwen2" : "qwen3");
    const int max_tokens = up_to(20000);
    const Model model(settings, int64_t{4} * max_tokens, up_to(1e6));
    const VisualOptions options = {.min_pixels = maybe(1e6), .max_pixels = maybe(1e9), .total_pixels = maybe(1e9)};
    const ImageSize original = {up_to(10000), up_to(10000)};
    const absl::StatusOr<VisualSize> size =
        trial % 4 < 2 ? model.sizer().SizeImage(original, options)
                      : model.sizer().SizeVideo(original, *model.sizer().SampleList(up_to(1000), {}), options);
    if (!size.ok()) continue;
    ++accepted;
    const int side = 2 * settings.patch_size;
    ASSERT_EQ(size->processed.width % side + size->processed.height % side, 0) << trial;
    ASSERT_GT(size->processed.pixels(), 0) << trial;
    ASSERT_LE(size->processed.pixels(), max_tokens * side * side) << trial;
  }
  EXPECT_GT(accepted, 2000);
}

TEST(SizerTest, AVideoSharesTheContextOrTotalPixels) {
  for (const auto& [family, token_pixels] : {std::pair{"qwen2.5", 28 * 28}, {"qwen3", 32 * 32}}) {
    const Model model(Settings(family), 65536, /*context_tokens=*/10000);
    for (const int frames : {7, 9, 64, 200}) {
      const FrameSampling sampling = *model.sizer().SampleList(frames, {});
      EXPECT_THAT(model.sizer().SizeVideo({3840, 2160}, sampling, {})->tokens,
                  testing::AllOf(testing::Le(9000), testing::Gt(7000)));
      EXPECT_THAT(model.sizer().SizeVideo({3840, 2160}, sampling, {.total_pixels = 30000 * token_pixels})->tokens,
                  testing::AllOf(testing::Le(30000), testing::Gt(25000)));
    }
  }
}

TEST(SizerTest, ThinsAListOfFramesEvenly) {
  const Model model(Settings("qwen2.5"));
  EXPECT_THAT(model.sizer().SampleList(3, {})->indices, ElementsAre(0, 1, 2));
  EXPECT_THAT(model.sizer().SampleList(10, {.max_frames = 4})->indices, ElementsAre(0, 3, 6, 9));
  EXPECT_EQ(model.sizer().SampleList(100000, {})->indices.size(), Sizer::kMaxFrames);
}

TEST(SizerTest, TakesTheOneFrameThatThereIs) {
  for (const char* family : {"qwen2", "qwen3", "smolvlm"}) {
    const Model model(Settings(family));
    EXPECT_THAT(model.sizer().SampleFile(1, 25, {})->indices, ElementsAre(0));
    EXPECT_THAT(model.sizer().SampleFile(1, 0.001, {})->indices, ElementsAre(0));
    EXPECT_THAT(model.sizer().SampleFile(50, 25, {.max_frames = 1})->indices, ElementsAre(0));
  }
}

TEST(SizerTest, NamesWhatItRefuses) {
  const Model model(Settings("qwen2.5"));
  const Sizer& sizer = model.sizer();
  EXPECT_EQ(Refusal(sizer.SizeImage({200, 1}, {})), "ok");
  EXPECT_THAT(Refusal(sizer.SizeImage({1, 201}, {})), HasSubstr("at most 200 times"));
  EXPECT_THAT(Refusal(sizer.SizeImage({0, 5}, {})), HasSubstr("0 x 5"));
  EXPECT_THAT(Refusal(sizer.SizeImage({60000, 60000}, {})), HasSubstr("60000 x 60000"));
  EXPECT_THAT(Refusal(sizer.SizeImage({9, 9}, {.max_pixels = 0})), HasSubstr("max_pixels must be positive"));
  EXPECT_THAT(Refusal(sizer.SizeImage({9, 9}, {.min_pixels = 9, .max_pixels = 8})), HasSubstr("more than max_pixels"));
  EXPECT_THAT(Refusal(sizer.SampleList(0, {})), HasSubstr("no frames"));
  EXPECT_THAT(Refusal(sizer.SampleList(4, {.fps = NAN})), HasSubstr("fps must be"));
  EXPECT_THAT(Refusal(sizer.SampleList(4, {.max_frames = 769})), HasSubstr("at most 768"));
  EXPECT_THAT(Refusal(sizer.SampleFile(10, 0, {})), HasSubstr("last at most"));
}

}  // namespace
}  // namespace vlmc
