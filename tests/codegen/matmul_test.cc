// The matvec, matmul and row-wise kernels against the cpu target in f32.
#include "plan/ports.h"
#include "tests/codegen/harness.h"
#include "tests/codegen/matmul_cases.h"

namespace vlmc::test {
namespace {

constexpr char kNorm[] = R"(
  %gain = vlm.weight "gain" : tensor<$Kxbf16>
  %input = vlm.rms_norm %x, %gain {epsilon = 1.0e-6 : f32} : (tensor<?x$Kxf32>, tensor<$Kxbf16>) -> tensor<?x$Kxf32>)";

constexpr char kPermutedNorm[] = R"(
  %gain = vlm.weight "gain" : tensor<$Kxf16>
  %order = vlm.weight "order" : tensor<$Kxi32>
  %normed = vlm.rms_norm %x, %gain {epsilon = 0.25 : f32} : (tensor<?x$Kxf32>, tensor<$Kxf16>) -> tensor<?x$Kxf32>
  %input = vlm.permute_columns %normed, %order : (tensor<?x$Kxf32>, tensor<$Kxi32>) -> tensor<?x$Kxf32>)";

constexpr char kSwiGlu[] = R"(
  %gate = vlm.slice %product {offset = 0} : (tensor<?x$Nxf32>) -> tensor<?x$Wxf32>
  %up = vlm.slice %product {offset = $W} : (tensor<?x$Nxf32>) -> tensor<?x$Wxf32>
  %active = vlm.unary silu %gate : (tensor<?x$Wxf32>) -> tensor<?x$Wxf32>
  %y = vlm.binary mul %active, %up : (tensor<?x$Wxf32>, tensor<?x$Wxf32>) -> tensor<?x$Wxf32>)";

// Any values serve as a table.
constexpr char kRope[] = R"(
  %table = vlm.slice %extra {offset = 0} : (tensor<?x$Wxf32>) -> tensor<?x64xf32>
  %y = vlm.rope %product, %table : (tensor<?x$Nxf32>, tensor<?x64xf32>) -> tensor<?x$Nxf32>)";

constexpr char kHeadNormAndRope[] = R"(
  %table = vlm.slice %extra {offset = 0} : (tensor<?x$Wxf32>) -> tensor<?x64xf32>
  %head_gain = vlm.weight "head_gain" : tensor<64xbf16>
  %heads = vlm.rms_norm %product, %head_gain {epsilon = 1.0e-6 : f32} : (tensor<?x$Nxf32>, tensor<64xbf16>) -> tensor<?x$Nxf32>
  %y = vlm.rope %heads, %table : (tensor<?x$Nxf32>, tensor<?x64xf32>) -> tensor<?x$Nxf32>)";

// A scale that makes the largest inputs saturate.
constexpr char kQuantize[] = R"(
  %scale = vlm.constant dense<0.007> : tensor<1xf32>
  %input = vlm.quantize %x, %scale : (tensor<?x$Kxf32>, tensor<1xf32>) -> tensor<?x$Kxf8E4M3FN>)";

constexpr char kQuantizeAProduct[] = R"(
  %first = vlm.weight "first" : tensor<$Kx$Kxbf16>
  %early = vlm.matmul %x, %first : (tensor<?x$Kxf32>, tensor<$Kx$Kxbf16>) -> tensor<?x$Kxf32>
  %scale = vlm.constant dense<[0.02, 0.03]> : tensor<2xf32>
  %input = vlm.quantize %early, %scale : (tensor<?x$Kxf32>, tensor<2xf32>) -> tensor<?x$Kxf8E4M3FN>)";

constexpr char kQuantizeByExpert[] = R"(
  %scale = vlm.weight "scale" : tensor<$Exf32>
  %input = vlm.quantize %x, %scale, %experts : (tensor<?x$Kxf32>, tensor<$Exf32>, tensor<?xi32>) -> tensor<?x$Kxf8E4M3FN>)";

constexpr char kRoundNormedRows[] = R"(
  %gain = vlm.weight "gain" : tensor<$Kxbf16>
  %normed = vlm.rms_norm %x, %gain {epsilon = 1.0e-6 : f32} : (tensor<?x$Kxf32>, tensor<$Kxbf16>) -> tensor<?x$Kxf32>
  %input = vlm.round_to_fp8 %normed {group_size = $K} : (tensor<?x$Kxf32>) -> tensor<?x$Kxf32>)";

constexpr char kRoundSpans[] =
    "%input = vlm.round_to_fp8 %x {group_size = 128} : (tensor<?x$Kxf32>) -> tensor<?x$Kxf32>";

// Two matmuls on one choice of 5 experts of depth 128.
constexpr char kEarlierExperts[] = R"(
  %first = vlm.weight "first" : tensor<640x128xbf16>
  %input = vlm.matmul %x, %first, %experts : (tensor<?x$Kxf32>, tensor<640x128xbf16>, tensor<?xi32>) -> tensor<?x$Kxf32>)";

std::vector<MatmulCase> Fp8Cases() {
  const std::vector<int> few = {1, 2, 3, 9, 30};
  const std::vector<int> many = {1, 33, 200, 700, 1344};
  const auto with = [](std::string name, int depth, int outputs, std::vector<int> rows, int group,
                       std::string prologue) {
    const bool quantized = prologue.contains("vlm.quantize");
    return MatmulCase{.name = std::move(name),
                      .depth = depth,
                      .outputs = outputs,
                      .width = outputs / 2,
                      .rows = std::move(rows),
                      .bits = 8,
                      .group = group,
                      .fp8 = true,
                      .scale_type = "f32",
                      .input_type = quantized ? "f8E4M3FN" : "f32",
                      .prologue = std::move(prologue),
                      .epilogue = kSwiGlu};
  };
  const auto routed = [](MatmulCase test, int experts, int choices) {
    test.experts = experts;
    test.choices = choices;
    return test;
  };
  return {
      with("SmallFp8Static", 576, 202, few, 576, kQuantize),
      with("Fp8StaticEpilogue", 256, 256, few, 256, kQuantizeAProduct),
      with("SmallFp8Rows", 576, 202, few, 576, kRoundNormedRows),
      with("SmallFp8Blocks", 576, 202, few, 128, kRoundSpans),
      with("Fp8SpansOfInputsOnly", 576, 202, few, 576, kRoundSpans),
      with("Fp8BlocksAndRows", 576, 202, few, 128, kRoundNormedRows),
      with("Fp8BlocksAndStaticInputs", 576, 202, few, 128, kQuantize),
      with("Fp8WeightsOnly", 576, 202, few, 576, kNorm),
      with("Fp8BlocksOfWeightsOnly", 768, 9000, {1, 9, 400}, 256, kNorm),
      with("Fp8StaticManyRows", 1024, 9000, many, 1024, kQuantize),
      with("Fp8RowsManyRows", 1024, 4608, many, 1024, kRoundNormedRows),
      with("Fp8BlocksManyRows", 1024, 9000, many, 128, kRoundSpans),
      with("Fp8StaticDeep", 18944, 400, {1, 64, 700}, 18944, kQuantize),
      with("Fp8BlocksDeep", 18944, 400, {1, 4, 64}, 128, kRoundSpans),
      routed(with("SmallFp8Experts", 256, 202, few, 256, kQuantizeByExpert), 8, 2),
      routed(with("Fp8BlockExperts", 384, 1200, {1, 4, 33, 700}, 128, kRoundSpans), 8, 2),
  };
}

std::vector<MatmulCase> ExpertCases() {
  const std::vector<int> many = {1, 2, 4, 16, 100, 700, 2048};
  return {
      {.name = "SmallTwoExpertMatmuls",
       .depth = 128,
       .outputs = 202,
       .width = 101,
       .rows = {1, 3, 9, 70},
       .experts = 5,
       .choices = 3,
       .renormalize = false,
       .prologue = kEarlierExperts,
       .epilogue = kSwiGlu},
      {.name = "ManyExperts",
       .depth = 256,
       .outputs = 600,
       .width = 300,
       .rows = many,
       .experts = 128,
       .choices = 8,
       .prologue = kNorm,
       .epilogue = kSwiGlu},
      {.name = "MostExperts",
       .depth = 64,
       .outputs = 1024,
       .width = 512,
       .rows = {1, 4, 2100},
       .experts = 512,
       .choices = 32,
       .epilogue = kSwiGlu},
      {.name = "Int4Experts",
       .depth = 512,
       .outputs = 2400,
       .width = 1200,
       .rows = many,
       .bits = 4,
       .experts = 8,
       .choices = 2,
       .prologue = kNorm,
       .epilogue = kSwiGlu},
  };
}

std::vector<MatmulCase> Cases() {
  const std::vector<int> few = {1, 2, 3, 4, 9, 30};
  const std::vector<int> many = {1, 3, 16, 33, 100, 200, 300, 500, 700, 1100, 1344};
  return {
      HandWrittenEpilogue(),
      {.name = "SmallDenseOddWidth", .depth = 200, .outputs = 101, .width = 101, .rows = few},
      {.name = "SmallNormRope",
       .depth = 576,
       .outputs = 192,
       .width = 192,
       .rows = few,
       .prologue = kNorm,
       .epilogue = kRope},
      {.name = "SmallHeadNorm",
       .depth = 128,
       .outputs = 192,
       .width = 192,
       .rows = {1, 9},
       .epilogue = kHeadNormAndRope},
      {.name = "SmallInt4ShortGroup",
       .depth = 576,
       .outputs = 600,
       .width = 300,
       .rows = few,
       .bits = 4,
       .epilogue = kSwiGlu},
      {.name = "Int4Group16", .depth = 384, .outputs = 256, .width = 256, .rows = few, .bits = 4, .group = 16},
      {.name = "Int4Group32ActOrder",
       .depth = 896,
       .outputs = 256,
       .width = 256,
       .rows = few,
       .bits = 4,
       .group = 32,
       .prologue = kPermutedNorm},
      {.name = "Int4OneGroup",
       .depth = 712,
       .outputs = 256,
       .width = 256,
       .rows = few,
       .bits = 4,
       .group = 712,
       .scale_type = "f32"},
      {.name = "Int4InF16",
       .depth = 1024,
       .outputs = 256,
       .width = 256,
       .rows = few,
       .bits = 4,
       .group = 256,
       .dtype = "f16"},
      {.name = "Int8Group64",
       .depth = 640,
       .outputs = 256,
       .width = 256,
       .rows = few,
       .bits = 8,
       .group = 64,
       .scale_type = "bf16"},
      {.name = "DenseInF16", .depth = 512, .outputs = 256, .width = 256, .rows = few, .dtype = "f16"},
      {.name = "DenseWide", .depth = 256, .outputs = 70000, .width = 70000, .rows = {1, 4, 20}, .prologue = kNorm},
      {.name = "DenseDeep", .depth = 18944, .outputs = 400, .width = 400, .rows = {1, 2, 4, 64, 128}},
      {.name = "Int4Deep", .depth = 18944, .outputs = 2200, .width = 2200, .rows = {1, 2, 4, 64}, .bits = 4},
      {.name = "DenseManyRows",
       .depth = 1024,
       .outputs = 4608,
       .width = 4608,
       .rows = many,
       .prologue = kNorm,
       .epilogue = kRope},
      {.name = "Int4ManyRows",
       .depth = 1024,
       .outputs = 9000,
       .width = 4500,
       .rows = many,
       .bits = 4,
       .epilogue = kSwiGlu},
      {.name = "DenseInTurns", .depth = 640, .outputs = 6848, .width = 3424, .rows = {1900, 2048}, .epilogue = kSwiGlu},
      {.name = "Int8ManyRows", .depth = 1024, .outputs = 3584, .width = 3584, .rows = {1, 300, 640}, .bits = 8},
  };
}

Call CallFor(const MatmulCase& test, int rows, std::mt19937& random) {
  Call call = {.sizes = {{ports::kNumTokens, rows}}, .output_bytes = {{"y", sizeof(float) * rows * test.width}}};
  call.Set("x", Noise(static_cast<size_t>(rows) * test.depth, random));
  call.Set("extra", Noise(static_cast<size_t>(rows) * test.width, random));
  return call;
}

class MatmulTest : public GpuTest, public testing::WithParamInterface<MatmulCase> {};

TEST_P(MatmulTest, MatchesTheCpuAndItself) {
  const MatmulCase& test = GetParam();
  // A value that is not first rounded to 16 bits, as it is on the GPU, may round to another in FP8.
  const bool rounds = test.prologue.contains("vlm.round_to_fp8");
  Runner reference(test.Mlir(), rounds ? CompileOptions{.target = "cpu", .dtype = test.dtype} : kReference);
  Runner gpu(test.Mlir(), {.target = "sm_90", .dtype = test.dtype});
  std::mt19937 random(test.depth);
  for (const int rows : test.rows) {
    const Call call = CallFor(test, rows, random);
    const std::vector<float> result = gpu.Run<float>(call, "y");
    EXPECT_TRUE(RowsAgree(result, reference.Run<float>(call, "y"), test.width)) << "with " << rows << " rows";
    EXPECT_TRUE(result == gpu.Run<float>(call, "y")) << "two runs differ with " << rows << " rows";
  }
}

INSTANTIATE_TEST_SUITE_P(Kernels, MatmulTest, testing::ValuesIn(Cases()), testing::PrintToStringParamName());

INSTANTIATE_TEST_SUITE_P(Fp8, MatmulTest, testing::ValuesIn(Fp8Cases()), testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Experts, MatmulTest, testing::ValuesIn(ExpertCases()), testing::PrintToStringParamName());

// Real residual streams have channels thousands of times larger than the rest.
TEST_F(GpuTest, FixedPointInputsSurviveOutliers) {
  const MatmulCase test = {.depth = 1024, .outputs = 256, .width = 256, .rows = {2}, .bits = 4};
  std::mt19937 random(test.depth);
  Call call = CallFor(test, 2, random);
  std::vector<float> x = Noise(size_t{2} * test.depth, random);
  x[5] = 0x1p14F;
  std::fill_n(&x[test.depth], 128, 0.0F);
  call.Set("x", x);
  EXPECT_TRUE(RowsAgree(Runner(test.Mlir(), kGpu).Run<float>(call, "y"),
                        Runner(test.Mlir(), kReference).Run<float>(call, "y"), test.width));
}

TEST(RowsAgreeTest, NoticesAnotherEpilogueOp) {
  const MatmulCase test = HandWrittenEpilogue();
  MatmulCase broken = test;
  broken.epilogue.replace(broken.epilogue.find("tanh"), 4, "sigmoid");
  std::mt19937 random(test.depth);
  const Call call = CallFor(test, 4, random);
  const std::vector<float> expected = Runner(test.Mlir(), kReference).Run<float>(call, "y");
  EXPECT_TRUE(
      RowsAgree(Runner(test.Mlir(), {.target = "cpu", .dtype = "f32"}).Run<float>(call, "y"), expected, test.width));
  EXPECT_FALSE(RowsAgree(Runner(broken.Mlir(), kReference).Run<float>(call, "y"), expected, test.width));
}

}  // namespace
}  // namespace vlmc::test
