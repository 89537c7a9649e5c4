// The kernels of a vision tower against the cpu target in f32.
#include <limits>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "plan/ports.h"
#include "tests/codegen/harness.h"

namespace vlmc::test {
namespace {

struct SpanCase {
  std::string name;
  int heads;
  int head_size;
  int longest;
  std::vector<std::vector<int>> jobs;  // The lengths of each job's spans.
  int bound = 2560;                    // On the rows.

  friend void PrintTo(const SpanCase& test, std::ostream* out) { *out << test.name; }

  std::string Mlir(int most_rows) const {
    const std::string text = R"(
func.func @attend(%q: tensor<?x$Wxf32> {vlm.input = "q"}, %k: tensor<?x$Wxf32> {vlm.input = "k"},
                  %v: tensor<?x$Wxf32> {vlm.input = "v"}, %slots: tensor<?xi32> {vlm.input = "slots"},
                  %spans: tensor<?x2xi32> {vlm.input = "spans"})
    -> (tensor<?x$Wxf32> {vlm.output = "y"}) attributes {vlm.limits = {num_rows = $R}} {
  %cache = vlm.kv_scratch %slots : (tensor<?xi32>) -> $C
  %keyed = vlm.kv_write key %cache, %k, %slots {layer = 0} : ($C, tensor<?x$Wxf32>, tensor<?xi32>) -> $C
  %full = vlm.kv_write value %keyed, %v, %slots {layer = 0} : ($C, tensor<?x$Wxf32>, tensor<?xi32>) -> $C
  %y = vlm.span_attention %q, %full, %spans {longest = $L, scale = 0.2 : f32}
      : (tensor<?x$Wxf32>, $C, tensor<?x2xi32>) -> tensor<?x$Wxf32>
  return %y : tensor<?x$Wxf32>
})";
    return absl::StrReplaceAll(WithRows(text, ports::kNumRows),
                               {{"$W", absl::StrCat(heads * head_size)},
                                {"$C", absl::StrCat("!vlm.kv_cache<1, ", heads, ", ", head_size, ", 64, f32>")},
                                {"$R", absl::StrCat(most_rows)},
                                {"$L", absl::StrCat(longest)}});
  }

  Call CallFor(const std::vector<int>& lengths, bool poison, std::mt19937& random) const {
    std::vector<int> spans;
    int rows = 0;
    for (const int length : lengths) {
      for (int row = 0; row < length; ++row) spans.insert(spans.end(), {rows, rows + length - 1});
      rows += length;
    }
    std::vector<int> slots(rows);
    std::iota(slots.begin(), slots.end(), 0);
    const size_t count = static_cast<size_t>(rows) * heads * head_size;
    Call call = {.sizes = {{ports::kNumRows, rows}}, .output_bytes = {{"y", count * sizeof(float)}}};
    for (const char* input : {"q", "k", "v"}) {
      call.Set(input, poison ? std::vector(count, std::numeric_limits<float>::quiet_NaN()) : Noise(count, random));
    }
    call.Set("slots", slots);
    call.Set("spans", spans);
    return call;
  }
};

class SpanAttentionTest : public GpuTest, public testing::WithParamInterface<SpanCase> {};

TEST_P(SpanAttentionTest, MatchesTheCpuInAnArenaThatHeldNans) {
  constexpr int kMostRows = 2560;
  const SpanCase& test = GetParam();
  Runner reference(test.Mlir(kMostRows), kReference);
  Runner gpu(test.Mlir(test.bound), kGpu);
  std::mt19937 random(test.head_size);
  for (const std::vector<int>& lengths : test.jobs) {
    gpu.Run<float>(test.CallFor(std::vector(kMostRows / 64, 64), true, random), "y");
    const Call call = test.CallFor(lengths, false, random);
    EXPECT_TRUE(
        RowsAgree(gpu.Run<float>(call, "y"), reference.Run<float>(call, "y"), int64_t{test.heads} * test.head_size))
        << "in job " << testing::PrintToString(lengths);
  }
}

std::vector<SpanCase> Cases() {
  const std::vector<std::vector<int>> images = {{4}, {120}, {600, 4, 36}, {1500, 1001}};
  return {
      {"SmallWindows", 2, 80, 64, {{64, 32, 16, 8}, {4}, std::vector(20, 48)}},
      {"SmallHeadsOf72", 2, 72, 0, {{4}, {100, 700}}},
      {"ManyWindows", 16, 80, 64, {std::vector(40, 64), std::vector(70, 36)}},
      {"HeadsOf64", 12, 64, 0, images},
      {"HeadsOf72", 16, 72, 0, images},
      {"HeadsOf80", 16, 80, 0, images},
      {"InParts", 48, 16, 0, images, 1 << 16},
  };
}

INSTANTIATE_TEST_SUITE_P(Kernels, SpanAttentionTest, testing::ValuesIn(Cases()), testing::PrintToStringParamName());

// Pixels through every other op of a tower. The offset gives the layer norm a mean far larger than its deviation.
constexpr char kTower[] = R"(
func.func @vision(%pixels: tensor<?x200xui8> {vlm.input = "pixels"}, %rows: tensor<?x4xi32> {vlm.input = "table_rows"},
                  %weights: tensor<?x4xf32> {vlm.input = "table_weights"}, %pool: tensor<9x64xf32> {vlm.input = "pool"},
                  %picks: $I {vlm.input = "picks"})
    -> ($Y {vlm.output = "y"}) attributes {vlm.limits = {num_patches = 1280, num_visual_tokens = 320}} {
  %table = vlm.weight "table" : tensor<9x200xbf16>
  %gain = vlm.weight "gain" : tensor<200xf16>
  %up = vlm.weight "up" : tensor<100x800xbf16>
  %down = vlm.weight "down" : tensor<64x100xbf16>
  %scale = vlm.constant dense<0.001> : tensor<200xf32>
  %offset = vlm.constant dense<100.0> : tensor<200xf32>
  %floats = vlm.cast %pixels : (tensor<?x200xui8>) -> tensor<?x200xf32>
  %scaled = vlm.binary mul %floats, %scale : (tensor<?x200xf32>, tensor<200xf32>) -> tensor<?x200xf32>
  %shifted = vlm.binary add %scaled, %offset : (tensor<?x200xf32>, tensor<200xf32>) -> tensor<?x200xf32>
  %place = vlm.blend_rows %table, %rows, %weights
      : (tensor<9x200xbf16>, tensor<?x4xi32>, tensor<?x4xf32>) -> tensor<?x200xf32>
  %placed = vlm.binary add %shifted, %place : (tensor<?x200xf32>, tensor<?x200xf32>) -> tensor<?x200xf32>
  %normed = vlm.layer_norm %placed, %gain {epsilon = 1.0e-6 : f32} : (tensor<?x200xf32>, tensor<200xf16>) -> tensor<?x200xf32>
  %joined = vlm.join_rows %normed : (tensor<?x200xf32>) -> $J
  %wide = vlm.matmul %joined, %up : ($J, tensor<100x800xbf16>) -> $H
  %active = vlm.unary $A %wide : ($H) -> $H
  %narrow = vlm.matmul %active, %down : ($H, tensor<64x100xbf16>) -> $Y
  %y = vlm.overlay $O %narrow, %pool, %picks : ($Y, tensor<9x64xf32>, $I) -> $Y
  return %y : $Y
})";

void CompareTowers(const std::string& activation, const std::string& overlay) {
  const auto of_tokens = [](const char* type) { return WithRows(type, ports::kNumVisualTokens); };
  const std::string mlir =
      absl::StrReplaceAll(WithRows(kTower, ports::kNumPatches), {{"$I", of_tokens("tensor<?xi32>")},
                                                                 {"$J", of_tokens("tensor<?x800xf32>")},
                                                                 {"$H", of_tokens("tensor<?x100xf32>")},
                                                                 {"$Y", of_tokens("tensor<?x64xf32>")},
                                                                 {"$A", activation},
                                                                 {"$O", overlay}});
  Runner reference(mlir, kReference);
  Runner gpu(mlir, kGpu);
  std::mt19937 random(mlir.size());
  for (const int tokens : {1, 37, 300}) {
    const size_t patches = size_t{4} * tokens;
    std::vector<uint8_t> pixels(patches * 200);
    std::vector<int> rows(patches * 4);
    std::vector<int> picks(tokens);
    std::ranges::generate(pixels, [&] { return random(); });
    std::ranges::generate(rows, [&] { return random() % 9; });
    std::ranges::generate(picks, [&] { return random() % 2 == 0 ? -1 : static_cast<int>(random() % 9); });
    Call call = {.sizes = {{ports::kNumPatches, patches}, {ports::kNumVisualTokens, tokens}},
                 .output_bytes = {{"y", sizeof(float) * tokens * 64}}};
    call.Set(ports::kPixels, pixels);
    call.Set(ports::kTableRows, rows);
    call.Set(ports::kTableWeights, Noise(patches * 4, random));
    call.Set("pool", Noise(size_t{9} * 64, random));
    call.Set("picks", picks);
    EXPECT_TRUE(RowsAgree(gpu.Run<float>(call, "y"), reference.Run<float>(call, "y"), 64))
        << "with " << tokens << " rows";
  }
}

TEST_F(GpuTest, RunsASmallTower) { CompareTowers("gelu", "replace"); }
TEST_F(GpuTest, RunsATowerWithTanhGelu) { CompareTowers("gelu_tanh", "add"); }
TEST_F(GpuTest, RunsATowerWithQuickGelu) { CompareTowers("quick_gelu", "add"); }

}  // namespace
}  // namespace vlmc::test
