#include "tests/codegen/matmul_cases.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "support/math.h"
#include "tests/codegen/harness.h"

namespace vlmc::test {

std::string MatmulCase::Mlir() const {
  constexpr std::string_view kDense = R"(
  %w = vlm.weight "w" : tensor<$Nx$Kx$T>)";
  constexpr std::string_view kQuantized = R"(
  %values = vlm.weight "values" : tensor<$Nx$Kx$Q>
  %scales = vlm.weight "scales" : tensor<$Nx$Gx$S>
  %zeros = vlm.weight "zeros" : tensor<$Nx$Gx$Q>
  %w = vlm.dequantize %values, %scales, %zeros {group_size = $Z}
      : (tensor<$Nx$Kx$Q>, tensor<$Nx$Gx$S>, tensor<$Nx$Gx$Q>) -> tensor<$Nx$Kxf32>)";
  const std::string text = absl::StrCat(R"(
func.func @layer(%x: tensor<?x$Kxf32> {vlm.input = "x"},
                 %extra: tensor<?x$Wxf32> {vlm.input = "extra"})
    -> (tensor<?x$Wxf32> {vlm.output = "y"})
    attributes {vlm.limits = {num_tokens = $R, num_sequences = 4, num_pages = 4, query_tokens = $R}} {)",
                                        bits == 16 ? kDense : kQuantized, "\n", prologue, R"(
  %product = vlm.matmul %input, %w : (tensor<?x$Kxf32>, tensor<$Nx$Kx$T>) -> tensor<?x$Nxf32>
)",
                                        epilogue, R"(
  return %y : tensor<?x$Wxf32>
})");
  return absl::StrReplaceAll(WithRows(text, "num_tokens"), {{"$K", absl::StrCat(depth)},
                                                            {"$N", absl::StrCat(outputs)},
                                                            {"$W", absl::StrCat(width)},
                                                            {"$R", absl::StrCat(rows.back())},
                                                            {"$T", bits == 16 ? dtype : "f32"},
                                                            {"$Q", absl::StrCat("ui", bits)},
                                                            {"$S", scale_type},
                                                            {"$G", absl::StrCat(CeilDiv(depth, group))},
                                                            {"$Z", absl::StrCat(group)}});
}

MatmulCase HandWrittenEpilogue() {
  return {.name = "SmallHandWrittenEpilogue",
          .depth = 256,
          .outputs = 200,
          .width = 200,
          .rows = {1, 4, 19},
          .bits = 4,
          .epilogue = R"(
  %bias = vlm.weight "bias" : tensor<$Nxf16>
  %factor = vlm.constant dense<-0.5> : tensor<$Nxf32>
  %shifted = vlm.binary add %product, %bias : (tensor<?x$Nxf32>, tensor<$Nxf16>) -> tensor<?x$Nxf32>
  %bent = vlm.unary tanh %shifted : (tensor<?x$Nxf32>) -> tensor<?x$Nxf32>
  %gated = vlm.binary mul %bent, %extra : (tensor<?x$Nxf32>, tensor<?x$Nxf32>) -> tensor<?x$Nxf32>
  %positive = vlm.unary relu %product : (tensor<?x$Nxf32>) -> tensor<?x$Nxf32>
  %floor = vlm.binary mul %positive, %factor : (tensor<?x$Nxf32>, tensor<$Nxf32>) -> tensor<?x$Nxf32>
  %y = vlm.binary max %gated, %floor : (tensor<?x$Nxf32>, tensor<?x$Nxf32>) -> tensor<?x$Nxf32>)"};
}

}  // namespace vlmc::test
