// The ops of a mixture of experts, compiled and run.
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/strings/str_replace.h"
#include "support/fp8.h"
#include "tests/cpu/functions.h"

namespace vlmc::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr int64_t kExperts = 3;
constexpr int64_t kChoices = 2;
constexpr int64_t kDepth = 24;
constexpr int64_t kOutputs = 5;

// Each defines a stack `%$W` of f32.
constexpr std::array kStacks = {R"(%$W = vlm.weight "$W" : tensor<15x24xf32>)",
                                R"(%$Wq = vlm.weight "$Wq" : tensor<15x24xui8>
       %$Ws = vlm.weight "$Ws" : tensor<15x2xf16>
       %$Wz = vlm.weight "$Wz" : tensor<15x2xui8>
       %$W = vlm.dequantize %$Wq, %$Ws, %$Wz {group_size = 16}
           : (tensor<15x24xui8>, tensor<15x2xf16>, tensor<15x2xui8>) -> tensor<15x24xf32>)",
                                R"(%$Wq = vlm.weight "$Wq" : tensor<15x24xf8E4M3FN>
       %$Ws = vlm.weight "$Ws" : tensor<15x1xf32>
       %$W = vlm.dequantize %$Wq, %$Ws {group_size = 24}
           : (tensor<15x24xf8E4M3FN>, tensor<15x1xf32>) -> tensor<15x24xf32>)"};

// The two matmuls merge, which interleaves their stacks.
constexpr std::string_view kMixture = R"(
  %tokens, %experts, %rows, %weights = vlm.route %logits {renormalize = true}
      : (tensor<?x3xf32>) -> (tensor<?xi32>, tensor<?xi32>, tensor<?x2xi32>, tensor<?x2xf32>)
  %in = vlm.gather %x, %tokens : (tensor<?x24xf32>, tensor<?xi32>) -> tensor<?x24xf32>
  %left = vlm.matmul %in, %a, %experts : (tensor<?x24xf32>, tensor<15x24xf32>, tensor<?xi32>) -> tensor<?x5xf32>
  %right = vlm.matmul %in, %b, %experts : (tensor<?x24xf32>, tensor<15x24xf32>, tensor<?xi32>) -> tensor<?x5xf32>
  %out = vlm.binary sub %left, %right : (tensor<?x5xf32>, tensor<?x5xf32>) -> tensor<?x5xf32>
  %y = vlm.blend_rows %out, %rows, %weights : (tensor<?x5xf32>, tensor<?x2xi32>, tensor<?x2xf32>) -> tensor<?x5xf32>)";

constexpr std::string_view kEveryExpert = R"(
  %left = vlm.matmul %x, %a : (tensor<?x24xf32>, tensor<15x24xf32>) -> tensor<?x15xf32>
  %right = vlm.matmul %x, %b : (tensor<?x24xf32>, tensor<15x24xf32>) -> tensor<?x15xf32>
  %y = vlm.binary sub %left, %right : (tensor<?x15xf32>, tensor<?x15xf32>) -> tensor<?x15xf32>)";

// Blends each token's results of every expert, as its logits say.
std::vector<float> Mix(std::span<const float> logits, std::span<const float> every) {
  std::vector<float> mixed(logits.size() / kExperts * kOutputs);
  for (size_t token = 0; token < logits.size() / kExperts; ++token) {
    const std::span<const float> own = logits.subspan(token * kExperts, kExperts);
    std::vector<int64_t> chosen = {0, 1, 2};
    std::ranges::stable_sort(chosen, std::greater(), [own](int64_t expert) { return own[expert]; });
    chosen.resize(kChoices);
    for (const int64_t expert : chosen) {
      const float weight = std::exp(own[expert]) / (std::exp(own[chosen[0]]) + std::exp(own[chosen[1]]));
      for (int64_t output = 0; output < kOutputs; ++output) {
        mixed[token * kOutputs + output] += weight * every[(token * kExperts + expert) * kOutputs + output];
      }
    }
  }
  return mixed;
}

TEST(ExpertOpsTest, MixesWhatDenseMatmulsGive) {
  std::seed_seq seed = {1};
  std::mt19937 random(seed);
  for (const std::string_view stack : kStacks) {
    const auto function = [&](const std::string& type, std::string_view body) {
      return Function({{"x", "tensor<?x24xf32>"}, {"logits", "tensor<?x3xf32>"}}, type,
                      absl::StrCat(absl::StrReplaceAll(stack, {{"$W", "a"}}), "\n",
                                   absl::StrReplaceAll(stack, {{"$W", "b"}}), body));
    };
    Runner dense(function("tensor<?x15xf32>", kEveryExpert), kReference);
    for (const char* dtype : {"f32", "bf16"}) {
      Runner mixture(function("tensor<?x5xf32>", kMixture), {.target = "cpu", .dtype = dtype});
      for (const int tokens : {6, 1, 4}) {
        const std::vector<float> logits = Noise(tokens * kExperts, random);
        Call call = CallFor(tokens, tokens * kExperts * kOutputs);
        call.Set("x", Noise(tokens * kDepth, random));
        call.Set("logits", logits);
        const std::vector<float> expected = Mix(logits, dense.Run<float>(call, "y"));
        call.output_bytes["y"] = std::span(expected).size_bytes();
        EXPECT_TRUE(RowsAgree(mixture.Run<float>(call, "y"), expected, kOutputs)) << dtype << " " << stack;
      }
    }
  }
}

// Runs `body` on two rows, which both hold 1 to 3, of experts 0 and `last_expert`.
template <typename T>
std::vector<T> RunByExpert(const std::string& type, const std::string& body, int last_expert) {
  Runner runner(Function({{"x", "tensor<?x3xf32>"}, {"experts", "tensor<?xi32>"}}, type, body), kReference);
  Call call = CallFor(2, 0);
  call.output_bytes["y"] = 6 * sizeof(T);
  call.Set<float>("x", {1, 2, 3, 1, 2, 3});
  call.Set<int32_t>("experts", {0, last_expert});
  return runner.Run<T>(call, "y");
}

TEST(ExpertOpsTest, PermutesByEachRowsExpert) {
  const auto permute = [](int last_expert) {
    return RunByExpert<float>("tensor<?x3xf32>", R"(
      %order = vlm.constant dense<[2, 1, 0, 0, 1, 3, 1, 2, 0]> : tensor<9xi32>
      %y = vlm.permute_columns %x, %order, %experts : (tensor<?x3xf32>, tensor<9xi32>, tensor<?xi32>) -> tensor<?x3xf32>)",
                              last_expert);
  };
  EXPECT_THAT(permute(2), ElementsAre(3, 2, 1, 2, 3, 1));
  EXPECT_THAT([&] { permute(1); }, ThrowsMessage<std::runtime_error>(HasSubstr("column 3 is out of range")));
  EXPECT_THAT([&] { permute(3); }, ThrowsMessage<std::runtime_error>(HasSubstr("expert 3 is out of range")));
}

TEST(ExpertOpsTest, QuantizesByEachRowsExpert) {
  const auto quantize = [](int last_expert) {
    return RunByExpert<uint8_t>("tensor<?x3xf8E4M3FN>", R"(
      %scales = vlm.constant dense<[0.5, 4.0]> : tensor<2xf32>
      %y = vlm.quantize %x, %scales, %experts : (tensor<?x3xf32>, tensor<2xf32>, tensor<?xi32>) -> tensor<?x3xf8E4M3FN>)",
                                last_expert);
  };
  EXPECT_THAT(quantize(1), ElementsAre(ToFp8(2), ToFp8(4), ToFp8(6), ToFp8(0.25), ToFp8(0.5), ToFp8(0.75)));
  EXPECT_THAT([&] { quantize(-1); }, ThrowsMessage<std::runtime_error>(HasSubstr("expert -1 is out of range")));
}

TEST(ExpertOpsTest, RefusesAnExpertOutsideTheStack) {
  const auto multiply = [] {
    return RunByExpert<float>("tensor<?x3xf32>", R"(
      %w = vlm.weight "w" : tensor<6x3xf32>
      %y = vlm.matmul %x, %w, %experts : (tensor<?x3xf32>, tensor<6x3xf32>, tensor<?xi32>) -> tensor<?x3xf32>)",
                              2);
  };
  EXPECT_THAT(multiply, ThrowsMessage<std::runtime_error>(HasSubstr("expert 2 is out of range; there are 2")));
}

}  // namespace
}  // namespace vlmc::test
