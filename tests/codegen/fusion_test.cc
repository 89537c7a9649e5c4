// What codegen makes of hand-written IR. None of this needs a GPU.
#include <gmock/gmock.h>

#include "support/file.h"
#include "tests/codegen/harness.h"
#include "tests/codegen/matmul_cases.h"

namespace vlmc::test {
namespace {

using testing::HasSubstr;

TEST(FusionTest, AnEpilogueThatNoModelHasRidesInTheMatmulKernel) {
  const Folder folder;
  ASSERT_EQ(CompileText(HandWrittenEpilogue().Mlir(), kGpu, folder.path() / "plan"), absl::OkStatus());
  const auto plan = PlanFile::Open(folder.path() / "plan");
  ASSERT_EQ(plan.status(), absl::OkStatus());
  const auto labels = [](const fb::Entry* entry) {
    std::vector<std::string> steps;
    for (const fb::Step* step : *entry->steps()) steps.push_back(step->label()->str());
    return steps;
  };
  const auto& entries = *(*plan)->program().entries();
  EXPECT_THAT(labels(entries.Get(0)), testing::ElementsAre("neg cast | dequantize matmul | add tanh mul relu max"));
  EXPECT_THAT(labels(entries.Get(entries.size() - 1)),
              testing::ElementsAre("neg cast", "dequantize matmul | add tanh mul relu max"));
}

TEST(FusionTest, OnlyTheBucketThatNeedsThemGetsLongIndices) {
  const std::string mlir = WithRows(R"(
func.func @wide(%x: tensor<?x65536xf32> {vlm.input = "x"}) -> (tensor<?x65536xf32> {vlm.output = "y"})
    attributes {vlm.limits = {n = 65536}} {
  %y = vlm.unary relu %x : (tensor<?x65536xf32>) -> tensor<?x65536xf32>
  return %y : tensor<?x65536xf32>
})",
                                    "n");
  const Folder folder;
  EXPECT_EQ(CompileText(mlir, kGpu, folder.path() / "plan"), absl::OkStatus());
  ASSERT_EQ(CompileText(mlir, {.target = "sm_90", .emit = Emit::kCuda}, folder.path() / "cuda"), absl::OkStatus());
  EXPECT_THAT(ReadFile(folder.path() / "cuda").value_or(""),
              testing::AllOf(HasSubstr("Index = int;"), HasSubstr("Index = i64;")));
}

std::string Refusal(const MatmulCase& test) {
  const Folder folder;
  const absl::Status status = CompileText(test.Mlir(), kGpu, folder.path() / "plan");
  EXPECT_FALSE(std::filesystem::exists(folder.path() / "plan"));
  return std::string(status.message());
}

TEST(FusionTest, ShapesThatNoKernelTakesAreRefused) {
  EXPECT_THAT(Refusal({.depth = 100, .outputs = 16, .width = 16, .rows = {16}}),
              HasSubstr("inputs in multiples of 8, and this layer has 100"));
  EXPECT_THAT(Refusal({.depth = 96, .outputs = 16, .width = 16, .rows = {16}, .bits = 4, .group = 24}),
              HasSubstr("groups in multiples of 16, and this has 24"));
}

}  // namespace
}  // namespace vlmc::test
