// Hand-written IR with widths and types that no model has, compiled and run.
#include <gmock/gmock.h>

#include "absl/strings/str_replace.h"
#include "tests/codegen/harness.h"

namespace vlmc::test {
namespace {

using testing::ElementsAre;

// A function of `%x`, two rows of five columns, and of `%ids`, which returns `%y` of that type.
std::string Function(const std::string& type, const std::string& body) {
  return WithRows(
      R"(func.func @f(%x: tensor<?x5xf32> {vlm.input = "x"}, %ids: tensor<?xi32> {vlm.input = "ids"}) -> ()" + type +
          R"( {vlm.output = "y"}) attributes {vlm.limits = {rows = 3}} {)" + body + "\nreturn %y : " + type + "}",
      "rows");
}

template <typename T = float>
std::vector<T> Evaluate(Runner& runner, size_t columns) {
  Call call = {.sizes = {{"rows", 2}}, .output_bytes = {{"y", 2 * columns * sizeof(T)}}};
  call.Set<float>("x", {1, -2, 3, 257, 5, 6, 7, -8, 259, 10});
  call.Set<int32_t>("ids", {1, 0});
  return runner.Run<T>(call, "y");
}

TEST(LoweringTest, ReadsNestedSlicesOfANarrowType) {
  Runner runner(Function("tensor<?x3xf32>", R"(
    %narrow = vlm.cast %x : (tensor<?x5xf32>) -> tensor<?x5xbf16>
    %wide = vlm.slice %narrow {offset = 1} : (tensor<?x5xbf16>) -> tensor<?x4xbf16>
    %left = vlm.slice %wide {offset = 0} : (tensor<?x4xbf16>) -> tensor<?x3xbf16>
    %right = vlm.slice %wide {offset = 1} : (tensor<?x4xbf16>) -> tensor<?x3xbf16>
    %active = vlm.unary relu %left : (tensor<?x3xbf16>) -> tensor<?x3xf32>
    %gap = vlm.binary sub %active, %right : (tensor<?x3xf32>, tensor<?x3xbf16>) -> tensor<?x3xf32>
    %negated = vlm.unary neg %gap : (tensor<?x3xf32>) -> tensor<?x3xf32>
    %y = vlm.gather %negated, %ids : (tensor<?x3xf32>, tensor<?xi32>) -> tensor<?x3xf32>)"),
                kReference);
  EXPECT_THAT(Evaluate(runner, 3), ElementsAre(-15, 260, -250, 3, 253, -251));
}

TEST(LoweringTest, ReturnsAPermutedSliceInItsOwnType) {
  Runner runner(Function("tensor<?x1xf16>", R"(
    %order = vlm.constant dense<[4, 3, 0, 1, 2]> : tensor<5xi32>
    %narrow = vlm.cast %x : (tensor<?x5xf32>) -> tensor<?x5xf16>
    %moved = vlm.permute_columns %narrow, %order : (tensor<?x5xf16>, tensor<5xi32>) -> tensor<?x5xf16>
    %y = vlm.slice %moved {offset = 2} : (tensor<?x5xf16>) -> tensor<?x1xf16>)"),
                kReference);
  EXPECT_THAT(Evaluate<uint16_t>(runner, 1), ElementsAre(0x3C00, 0x4600));  // 1 and 6.
}

TEST(LoweringTest, AMatmulRoundsAsTheCastBeforeItDoes) {
  const auto product = [](const std::string& input) {
    Runner runner(Function("tensor<?x3xf32>", input + R"(
      %w = vlm.weight "w" : tensor<3x5xf32>
      %y = vlm.matmul %in, %w : (tensor<?x5xbf16>, tensor<3x5xf32>) -> tensor<?x3xf32>)"),
                  kReference);
    return Evaluate(runner, 3);
  };
  EXPECT_EQ(product("%in = vlm.cast %x : (tensor<?x5xf32>) -> tensor<?x5xbf16>"), product(R"(
    %stored = vlm.cast %x : (tensor<?x5xf32>) -> tensor<?x5xbf16>
    %in = vlm.slice %stored {offset = 0} : (tensor<?x5xbf16>) -> tensor<?x5xbf16>)"));
}

TEST(LoweringTest, StoresATiedTableOnce) {
  Runner runner(Function("tensor<?x64xf32>", R"(
    %w = vlm.weight "table" : tensor<64x128xf32>
    %rows = vlm.gather %w, %ids : (tensor<64x128xf32>, tensor<?xi32>) -> tensor<?x128xf32>
    %y = vlm.matmul %rows, %w : (tensor<?x128xf32>, tensor<64x128xf32>) -> tensor<?x64xf32>)"),
                {.target = "cpu", .dtype = "bf16"});
  EXPECT_EQ(runner.program().weight_bytes(), 64 * 128 * 2);
  // Row 1 times row 0, both ways round.
  const std::vector<float> products = Evaluate(runner, 64);
  EXPECT_EQ(products[0], products[64 + 1]);
  EXPECT_GT(products[1], 0);
}

TEST(LoweringTest, AttendsWithAStaticNumberOfSequences) {
  const std::string text = R"(
func.func @f(%x: tensor<?x1xf32> {vlm.input = "x"}, %slots: tensor<?xi32> {vlm.input = "slots"}, %cache: $C,
             %sequences: tensor<1x4xi32> {vlm.input = "sequences"}, %pages: tensor<2xi32> {vlm.input = "pages"})
    -> (tensor<?x1xf32> {vlm.output = "y"}) attributes {vlm.limits = {rows = 4}} {
  %keys = vlm.kv_write key %cache, %x, %slots {layer = 1} : ($C, tensor<?x1xf32>, tensor<?xi32>) -> $C
  %both = vlm.kv_write value %keys, %x, %slots {layer = 1} : ($C, tensor<?x1xf32>, tensor<?xi32>) -> $C
  %y = vlm.attention %x, %both, %sequences, %pages {layer = 1, scale = 0.0 : f32, window = 2}
      : (tensor<?x1xf32>, $C, tensor<1x4xi32>, tensor<2xi32>) -> tensor<?x1xf32>
  return %y : tensor<?x1xf32>
})";
  Runner runner(absl::StrReplaceAll(WithRows(text, "rows"), {{"$C", "!vlm.kv_cache<2, 1, 1, 3, f16>"}}), kReference, 2);
  Call call = {.sizes = {{"rows", 4}}, .output_bytes = {{"y", 4 * sizeof(float)}}};
  call.Set<float>("x", {1, 3, 7, 15});
  call.Set<int32_t>("slots", {3, 4, 5, 0});
  call.Set<int32_t>("sequences", {0, 4, 4, 0});
  call.Set<int32_t>("pages", {1, 0});
  // Equal scores make each result the mean of its window.
  EXPECT_THAT(runner.Run<float>(call, "y"), ElementsAre(1, 2, 5, 11));
}

}  // namespace
}  // namespace vlmc::test
