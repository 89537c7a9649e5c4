// The GPU's sampler against the CPU's, which shares its noise and so must pick the same tokens.
#include <cmath>
#include <limits>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "plan/ports.h"
#include "plan/sampling.h"
#include "tests/codegen/harness.h"

namespace vlmc::test {
namespace {

constexpr int kRows = 48;

std::string SamplerMlir(int vocabulary) {
  const std::string text = R"(
func.func @sample(%logits: tensor<?x$Vxf32> {vlm.input = "logits"}, %settings: tensor<?x10xi32> {vlm.input = "sampling"},
                  %adjustments: $A {vlm.input = "adjustments"}, %masks: tensor<?x$Wxi32> {vlm.input = "masks"})
    -> (tensor<?x42xi32> {vlm.output = "samples"})
    attributes {vlm.limits = {num_rows = 64, num_adjustments = 1024}} {
  %samples = vlm.sample %logits, %settings, %adjustments, %masks
      : (tensor<?x$Vxf32>, tensor<?x10xi32>, $A, tensor<?x$Wxi32>) -> tensor<?x42xi32>
  return %samples : tensor<?x42xi32>
})";
  return absl::StrReplaceAll(WithRows(text, ports::kNumRows),
                             {{"$V", absl::StrCat(vocabulary)},
                              {"$W", absl::StrCat(ports::MaskWords(vocabulary))},
                              {"$A", WithRows("tensor<?x3xi32>", ports::kNumAdjustments)}});
}

void CompareSamplers(int vocabulary) {
  std::mt19937 random(vocabulary);
  // These have eight significant bits, so there are many ties.
  std::vector<float> logits = Noise(static_cast<size_t>(kRows) * vocabulary, random);
  for (float& logit : logits) logit *= 4;
  logits[vocabulary / 2] = std::numeric_limits<float>::quiet_NaN();
  logits[2 * vocabulary - 1] = std::numeric_limits<float>::infinity();
  std::vector<ports::SamplingRow> settings;
  std::vector<ports::Adjustment> adjustments;
  for (int row = 0; row < kRows; ++row) {
    settings.push_back({.temperature = std::array{0.0F, 0.7F, 1.0F, 3.0F}[row % 4],
                        .top_p = std::array{1.0F, 0.8F, 0.05F}[row % 3],
                        .min_p = row % 7 == 3 ? 0.2F : 0,
                        .top_k = std::array{0, 1, 20, 300, 1 << 30}[row % 5],
                        .seed_low = static_cast<unsigned>(random()),
                        .seed_high = static_cast<unsigned>(random()),
                        .first_adjustment = static_cast<int>(adjustments.size()),
                        .adjustment_count = row / 8 % 2 * 2,
                        .top_logprobs = std::array{-1, 0, 5, 20}[row / 4 % 4],
                        .mask = row / 3 % 3});
    const auto own = std::span(logits).subspan(static_cast<size_t>(row) * vocabulary, vocabulary);
    const auto best = static_cast<int>(std::ranges::max_element(own) - own.begin());
    adjustments.push_back({best, 1.5F, -0.5F});
    adjustments.push_back({(best + 1) % vocabulary, 1.1F, 14});
  }
  Call call = {.sizes = {{ports::kNumRows, kRows}, {ports::kNumAdjustments, adjustments.size()}},
               .output_bytes = {{ports::kSamples, kRows * sizeof(ports::Sample)}}};
  // One mask keeps half of the tokens, and the other three.
  std::vector<uint32_t> masks(ports::MaskWords(vocabulary));
  std::ranges::generate(masks, random);
  masks.resize(2 * masks.size());
  masks.back() = 0b1011;
  call.Set(ports::kMasks, masks);
  call.Set(ports::kLogits, logits);
  call.Set(ports::kSampling, settings);
  call.Set(ports::kAdjustments, adjustments);
  const auto expected = Runner(SamplerMlir(vocabulary), kReference).Run<ports::Sample>(call, ports::kSamples);
  const auto actual = Runner(SamplerMlir(vocabulary), kGpu).Run<ports::Sample>(call, ports::kSamples);

  // An f32 sum of a vocabulary's weights, and logits near 20, are good to about 1e-5.
  constexpr float kLogprobError = 1e-4F;
  EXPECT_EQ(actual[0].token, ports::kNoToken);
  EXPECT_EQ(actual[1].token, ports::kNoToken);
  for (int row = 2; row < kRows; ++row) {
    SCOPED_TRACE(row);
    EXPECT_EQ(actual[row].token, expected[row].token);
    if (settings[row].top_logprobs >= 0) {
      EXPECT_NEAR(actual[row].logprob, expected[row].logprob, kLogprobError);
    }
    for (int place = 0; place < settings[row].top_logprobs; ++place) {
      EXPECT_EQ(actual[row].top_tokens[place], expected[row].top_tokens[place]);
      EXPECT_NEAR(actual[row].top_logprobs[place], expected[row].top_logprobs[place], kLogprobError);
    }
  }
}

TEST_F(GpuTest, SamplesASmallVocabulary) { CompareSamplers(1001); }
TEST_F(GpuTest, SamplesARealVocabulary) { CompareSamplers(152064); }

}  // namespace
}  // namespace vlmc::test
