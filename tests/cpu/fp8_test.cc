// The ops that make and read FP8, compiled and run.
#include <gmock/gmock.h>

#include <ranges>

#include "absl/strings/str_replace.h"
#include "tests/cpu/fixtures.h"
#include "tests/cpu/functions.h"

namespace vlmc::test {
namespace {

constexpr int kRows = 5;
constexpr int64_t kDepth = 48;
constexpr int64_t kOutputs = 7;

// Multiplies `%in`, which `prologue` makes of `x`, by FP8 weights.
std::vector<float> Product(const std::vector<float>& x, const std::string& prologue, const std::string& type,
                           const std::string& dtype) {
  const std::string body = absl::StrCat(R"(
    %q = vlm.weight "q" : tensor<7x48xf8E4M3FN>
    %s = vlm.weight "s" : tensor<7x2xf32>
    %w = vlm.dequantize %q, %s {group_size = 32} : (tensor<7x48xf8E4M3FN>, tensor<7x2xf32>) -> tensor<7x48xf32>
    )",
                                        prologue, "\n%y = vlm.matmul %in, %w : (tensor<?x48x", type,
                                        ">, tensor<7x48xf32>) -> tensor<?x7xf32>");
  Runner runner(Function({{"x", "tensor<?x48xf32>"}}, "tensor<?x7xf32>", body), {.target = "cpu", .dtype = dtype});
  Call call = CallFor(kRows, kRows * kOutputs);
  call.Set("x", x);
  return runner.Run<float>(call, "y");
}

std::vector<float> UnroundedProduct(const std::vector<float>& x) {
  return Product(x, "%in = vlm.slice %x {offset = 0} : (tensor<?x48xf32>) -> tensor<?x48xf32>", "f32", "f32");
}

std::vector<float> Input() {
  std::vector<float> x = cpu::Normal(kRows * kDepth, 1);
  cpu::RoundTo(cpu::Type::kBf16, x);
  return x;
}

TEST(Fp8OpsTest, AMatmulTakesARoundedInputAsItIs) {
  for (const int64_t group : {20, 4096}) {
    std::vector<float> rounded = Input();
    for (const auto row : rounded | std::views::chunk(kDepth)) {
      for (const auto run : row | std::views::chunk(group)) cpu::RoundRunToFp8(run);
    }
    const std::string round =
        absl::StrCat("%in = vlm.round_to_fp8 %x {group_size = ", group, "} : (tensor<?x48xf32>) -> tensor<?x48xf32>");
    EXPECT_EQ(Product(Input(), round, "f32", "bf16"), UnroundedProduct(rounded));
  }
}

TEST(Fp8OpsTest, AMatmulTakesAnInputThatIsQuantizedInRuns) {
  constexpr std::array kScales = {0.3F, 0.001F, 70.0F};
  std::vector<float> quantized = Input();
  for (auto [index, value] : std::views::enumerate(quantized)) {
    value = FromFp8(ToFp8(value / kScales[index % kDepth / (kDepth / kScales.size())]));
  }
  const std::string quantize = R"(
    %scales = vlm.constant dense<[0.3, 0.001, 70.0]> : tensor<3xf32>
    %in = vlm.quantize %x, %scales : (tensor<?x48xf32>, tensor<3xf32>) -> tensor<?x48xf8E4M3FN>)";
  EXPECT_EQ(Product(Input(), quantize, "f8E4M3FN", "bf16"), UnroundedProduct(quantized));
}

TEST(Fp8OpsTest, AttendsToAnFp8CacheAndPassesNanOn) {
  const std::string text = R"(
func.func @f(%x: tensor<?x1xf32> {vlm.input = "x"}, %slots: tensor<?xi32> {vlm.input = "slots"}, %cache: $C,
             %sequences: tensor<1x4xi32> {vlm.input = "sequences"}, %pages: tensor<2xi32> {vlm.input = "pages"})
    -> (tensor<?x1xf32> {vlm.output = "y"}) attributes {vlm.limits = {rows = 4}} {
  %scale = vlm.constant dense<2.0> : tensor<1xf32>
  %q = vlm.quantize %x, %scale : (tensor<?x1xf32>, tensor<1xf32>) -> tensor<?x1xf8E4M3FN>
  %keys = vlm.kv_write key %cache, %q, %slots {layer = 1} : ($C, tensor<?x1xf8E4M3FN>, tensor<?xi32>) -> $C
  %both = vlm.kv_write value %keys, %q, %slots {layer = 1} : ($C, tensor<?x1xf8E4M3FN>, tensor<?xi32>) -> $C
  %queries = vlm.unary sigmoid %x : (tensor<?x1xf32>) -> tensor<?x1xf32>
  %y = vlm.attention %queries, %both, %sequences, %pages {layer = 1, scale = 0.0 : f32, window = 2}
      : (tensor<?x1xf32>, $C, tensor<1x4xi32>, tensor<2xi32>) -> tensor<?x1xf32>
  return %y : tensor<?x1xf32>
})";
  for (const char* dtype : {"f32", "bf16"}) {
    Runner runner(absl::StrReplaceAll(WithRows(text, "rows"), {{"$C", "!vlm.kv_cache<2, 1, 1, 3, f8E4M3FN>"}}),
                  {.target = "cpu", .dtype = dtype}, 2);
    Call call = {.sizes = {{"rows", 4}}, .output_bytes = {{"y", 4 * sizeof(float)}}};
    call.Set<int32_t>("slots", {3, 4, 5, 0});
    call.Set<int32_t>("sequences", {0, 4, 4, 0});
    call.Set<int32_t>("pages", {1, 0});
    // Equal scores make each result the mean of its window, and the cache holds 1, 3, 16 and 448.
    call.Set<float>("x", {2, 6, 34, 5000});
    EXPECT_THAT(runner.Run<float>(call, "y"), testing::ElementsAre(1, 2, 9.5, 232));
    call.Set<float>("x", {2, 6, NAN, 4});
    EXPECT_THAT(runner.Run<float>(call, "y").back(), testing::IsNan());
  }
}

}  // namespace
}  // namespace vlmc::test
