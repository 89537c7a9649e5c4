// The ops of vision models, compiled and run.
#include <gmock/gmock.h>

#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "runtime/cpu/cpu_device.h"
#include "tests/codegen/harness.h"
#include "tests/cpu/functions.h"
#include "tests/folder.h"

namespace vlmc::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(VisionOpsTest, JoinsRowsOfASliceOfPixels) {
  Runner runner(Function({{"x", "tensor<?x3xui8>"}}, R"(tensor<?x4xf32, #vlm.rows<"joined">>)", R"(
    %floats = vlm.cast %x : (tensor<?x3xui8>) -> tensor<?x3xf32>
    %right = vlm.slice %floats {offset = 1} : (tensor<?x3xf32>) -> tensor<?x2xf32>
    %both = vlm.join_rows %right : (tensor<?x2xf32>) -> tensor<?x4xf32, #vlm.rows<"joined">>
    %y = vlm.unary neg %both : (tensor<?x4xf32, #vlm.rows<"joined">>) -> tensor<?x4xf32, #vlm.rows<"joined">>)"),
                kReference);
  Call call = CallFor(4, 8);
  call.Set<uint8_t>("x", {0, 1, 2, 3, 4, 5, 6, 127, 128, 9, 254, 255});
  EXPECT_THAT(runner.Run<float>(call, "y"), ElementsAre(-1, -2, -4, -5, -127, -128, -254, -255));
}

TEST(VisionOpsTest, OverlaysOnlyThePickedRows) {
  const auto overlay = [](const std::string& kind, int last_pick) {
    Runner runner(
        Function({{"x", "tensor<?x2xf32>"}, {"pool", "tensor<3x2xf32>"}, {"picks", "tensor<?xi32>"}}, "tensor<?x2xf32>",
                 "%y = vlm.overlay " + kind +
                     " %x, %pool, %picks : (tensor<?x2xf32>, tensor<3x2xf32>, tensor<?xi32>) -> tensor<?x2xf32>"),
        kReference);
    Call call = CallFor(3, 6);
    call.Set<float>("x", {1, 2, 3, 4, 5, 6});
    call.Set<float>("pool", {NAN, NAN, 10, 20, 30, 40});
    call.Set<int32_t>("picks", {2, -1, last_pick});
    return runner.Run<float>(call, "y");
  };
  EXPECT_THAT(overlay("replace", 1), ElementsAre(30, 40, 3, 4, 10, 20));
  EXPECT_THAT(overlay("add", 1), ElementsAre(31, 42, 3, 4, 15, 26));
  EXPECT_THAT([&] { overlay("add", 3); }, testing::ThrowsMessage<std::exception>(HasSubstr("row 3 is out of range")));
}

TEST(VisionOpsTest, BlendsRowsOfAPaddedTable) {
  Runner runner(Function({{"picks", "tensor<?x2xi32>"}, {"weights", "tensor<?x2xf32>"}}, "tensor<?x4xf32>", R"(
    %stored = vlm.weight "table" : tensor<2x3xbf16>
    %table = vlm.pad %stored : (tensor<2x3xbf16>) -> tensor<3x4xbf16>
    %y = vlm.blend_rows %table, %picks, %weights
        : (tensor<3x4xbf16>, tensor<?x2xi32>, tensor<?x2xf32>) -> tensor<?x4xf32>)"),
                kReference);
  Call call = CallFor(4, 16);
  call.Set<int32_t>("picks", {0, 2, 2, 1, 1, 0, 2, 2});
  call.Set<float>("weights", {1, 9, 9, 1, 0.25, 2, 1, 1});
  const std::vector<float> y = runner.Run<float>(call, "y");
  for (int column = 0; column < 4; ++column) {
    EXPECT_EQ(y[column] == 0, column == 3);
    EXPECT_EQ(y[4 + column] == 0, column == 3);
    EXPECT_EQ(y[8 + column], 2 * y[column] + y[4 + column] / 4);
    EXPECT_EQ(y[12 + column], 0);
  }
}

TEST(VisionOpsTest, ALayerNormIsNotUpsetByALargeMean) {
  Runner runner(Function({{"x", "tensor<?x4xf32>"}}, "tensor<?x4xf32>", R"(
    %gain = vlm.constant dense<[1.0, 2.0, 3.0, 4.0]> : tensor<4xf32>
    %y = vlm.layer_norm %x, %gain {epsilon = 11.0 : f32} : (tensor<?x4xf32>, tensor<4xf32>) -> tensor<?x4xf32>)"),
                kReference);
  Call call = CallFor(2, 8);
  // The variance is 5, so the divisor is 4.
  call.Set<float>("x", {1e6 - 3, 1e6 - 1, 1e6 + 1, 1e6 + 3, 7, 7, 7, 7});
  EXPECT_THAT(runner.Run<float>(call, "y"), ElementsAre(-0.75, -0.5, 0.75, 3, 0, 0, 0, 0));
}

TEST(VisionOpsTest, AttendsInSpansOverAScratchCache) {
  const std::string text =
      Function({{"x", "tensor<?x1xf32>"}, {"slots", "tensor<?xi32>"}, {"spans", "tensor<?x2xi32>"}}, "tensor<?x1xf32>",
               R"(
    %cache = vlm.kv_scratch %slots : (tensor<?xi32>) -> $C
    %keys = vlm.kv_write key %cache, %x, %slots {layer = 0} : ($C, tensor<?x1xf32>, tensor<?xi32>) -> $C
    %both = vlm.kv_write value %keys, %x, %slots {layer = 0} : ($C, tensor<?x1xf32>, tensor<?xi32>) -> $C
    %y = vlm.span_attention %x, %both, %spans {longest = 0, scale = 0.0 : f32}
        : (tensor<?x1xf32>, $C, tensor<?x2xi32>) -> tensor<?x1xf32>)");
  Runner runner(absl::StrReplaceAll(text, {{"$C", "!vlm.kv_cache<1, 1, 1, 4, f32>"}}), kReference);
  Call call = CallFor(6, 6);
  call.Set<float>("x", {1, 3, 7, 15, 31, 63});
  call.Set<int32_t>("slots", {0, 1, 2, 3, 4, 5});
  call.Set<int32_t>("spans", {0, 1, 0, 1, 2, 5, 2, 5, 2, 5, 2, 5});
  // Equal scores make each result the mean of its span.
  EXPECT_THAT(runner.Run<float>(call, "y"), ElementsAre(2, 2, 29, 29, 29, 29));
}

// A slice between the layers keeps vlm-pad-widths away.
std::vector<float> RunQuantizedMlp(const CompileOptions& options, bool padded) {
  const std::string text = Function({{"x", "tensor<?x16xf32>"}}, "tensor<?x16xf32>", R"(
    %up = vlm.weight "up" : tensor<100x16xf16>
    %bias = vlm.weight "bias" : tensor<100xbf16>
    %q = vlm.weight "q" : tensor<16x100xui4>
    %s = vlm.weight "scales" : tensor<16x7xf16>
    %z = vlm.weight "z" : tensor<16x7xui4>
    %down = vlm.dequantize %q, %s, %z {group_size = 16}
        : (tensor<16x100xui4>, tensor<16x7xf16>, tensor<16x7xui4>) -> tensor<16x100xf32>
    %a = vlm.matmul %x, %up : (tensor<?x16xf32>, tensor<100x16xf16>) -> tensor<?x100xf32>
    %b = vlm.binary add %a, %bias : (tensor<?x100xf32>, tensor<100xbf16>) -> tensor<?x100xf32>
    %c = $OP : (tensor<?x100xf32>) -> tensor<?x100xf32>
    %y = vlm.matmul %c, %down : (tensor<?x100xf32>, tensor<16x100xf32>) -> tensor<?x16xf32>)");
  Runner runner(absl::StrReplaceAll(text, {{"$OP", padded ? "vlm.cast %b" : "vlm.slice %b {offset = 0}"}}), options);
  std::mt19937 random(options.dtype.size());
  Call call = CallFor(6, 96);
  call.Set("x", Noise(96, random));
  return runner.Run<float>(call, "y");
}

TEST(VisionOpsTest, PaddingAWidthChangesNoBit) {
  for (const CompileOptions& options : {kReference, CompileOptions{.target = "cpu", .dtype = "bf16"}}) {
    EXPECT_EQ(RunQuantizedMlp(options, true), RunQuantizedMlp(options, false));
  }
}

TEST(CpuDeviceTest, CopiesAResultIntoAPoolAfterTheEntryPoints) {
  const std::string text = WithRows(R"(
func.func @f(%x: tensor<?x1xf32> {vlm.input = "x"}, %pool: tensor<4x1xf32> {vlm.output = "pool"},
             %picks: tensor<?xi32> {vlm.input = "picks"})
    -> (tensor<?x1xf32> {vlm.output = "y"}) attributes {vlm.limits = {rows = 2}} {
  %y = vlm.overlay add %x, %pool, %picks : (tensor<?x1xf32>, tensor<4x1xf32>, tensor<?xi32>) -> tensor<?x1xf32>
  return %y : tensor<?x1xf32>
})",
                                    "rows");
  const Folder folder;
  ASSERT_TRUE(CompileText(text, kReference, folder.path() / "test.plan").ok());
  const std::unique_ptr<PlanFile> plan = PlanFile::Open(folder.path() / "test.plan").value();
  const std::unique_ptr<Device> device = OpenCpuDevice(*plan, 1).value();
  ASSERT_TRUE(device->Load(0).ok());

  const std::array rows = {2};
  const std::array x = {1.0F, 10.0F};
  std::array picks = {-1, -1};
  const auto bytes = [](const auto& values) -> Bytes { return std::as_bytes(std::span(values)); };
  Job job = {.entries = {0},
             .inputs = {{"rows", bytes(rows)}, {"x", bytes(x)}, {"picks", bytes(picks)}},
             .reads = {{"y", sizeof x}},
             .copies = {{.from = "y", .to = "pool", .offset = sizeof x, .bytes = sizeof x}}};
  ASSERT_TRUE(device->Submit(job).ok());
  ASSERT_TRUE(device->Wait().ok());
  picks = {3, 2};
  ASSERT_TRUE(device->Submit(job).ok());
  EXPECT_EQ(AsText(device->Wait().value().front()), AsText(bytes(std::array{11.0F, 11.0F})));

  ++job.copies.front().offset;
  EXPECT_EQ(device->Submit(job).message(), "the job needs 17 bytes of the port 'pool', which has 16");
}

}  // namespace
}  // namespace vlmc::test
