#include "tests/codegen/matmul_cases.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "support/math.h"
#include "tests/codegen/harness.h"

namespace vlmc::test {

std::string MatmulCase::Mlir() const {
  constexpr std::string_view kDense = R"(
  %w = vlm.weight "w" : tensor<$Mx$Kx$T>)";
  constexpr std::string_view kIntegers = R"(
  %values = vlm.weight "values" : tensor<$Mx$Kx$Q>
  %scales = vlm.weight "scales" : tensor<$Mx$Gx$S>
  %zeros = vlm.weight "zeros" : tensor<$Mx$Gx$Q>
  %w = vlm.dequantize %values, %scales, %zeros {group_size = $Z}
      : (tensor<$Mx$Kx$Q>, tensor<$Mx$Gx$S>, tensor<$Mx$Gx$Q>) -> tensor<$Mx$Kxf32>)";
  constexpr std::string_view kFp8 = R"(
  %values = vlm.weight "values" : tensor<$Mx$Kxf8E4M3FN>
  %scales = vlm.weight "scales" : tensor<$Mx$Gx$S>
  %w = vlm.dequantize %values, %scales {group_size = $Z}
      : (tensor<$Mx$Kxf8E4M3FN>, tensor<$Mx$Gx$S>) -> tensor<$Mx$Kxf32>)";
  constexpr std::string_view kPlain = R"(
  $PROLOGUE
  %product = vlm.matmul %input, %w : (tensor<?x$Kx$I>, tensor<$Mx$Kx$T>) -> tensor<?x$Nxf32>
  $EPILOGUE
  return %y : tensor<?x$Wxf32>
})";
  constexpr std::string_view kRouted = R"(
  %logits = vlm.slice %extra {offset = 0} : (tensor<?x$Wxf32>) -> tensor<?x$Exf32>
  %tokens, %experts, %rows, %shares = vlm.route %logits {renormalize = $B}
      : (tensor<?x$Exf32>) -> (tensor<?xi32>, tensor<?xi32>, tensor<?x$Cxi32>, tensor<?x$Cxf32>)
  %x = vlm.gather %source, %tokens : (tensor<?x$Kxf32>, tensor<?xi32>) -> tensor<?x$Kxf32>
  $PROLOGUE
  %product = vlm.matmul %input, %w, %experts : (tensor<?x$Kx$I>, tensor<$Mx$Kx$T>, tensor<?xi32>) -> tensor<?x$Nxf32>
  $EPILOGUE
  %mixed = vlm.blend_rows %y, %rows, %shares : (tensor<?x$Wxf32>, tensor<?x$Cxi32>, tensor<?x$Cxf32>) -> tensor<?x$Wxf32>
  return %mixed : tensor<?x$Wxf32>
})";
  const std::string_view integers_or_fp8 = fp8 ? kFp8 : kIntegers;
  const std::string text = absl::StrCat(
      "func.func @layer(", experts == 0 ? "%x" : "%source", R"(: tensor<?x$Kxf32> {vlm.input = "x"},
                 %extra: tensor<?x$Wxf32> {vlm.input = "extra"})
    -> (tensor<?x$Wxf32> {vlm.output = "y"})
    attributes {vlm.limits = {num_tokens = $R, num_sequences = 4, num_pages = 4, query_tokens = $R}} {)",
      bits == 16 ? kDense : integers_or_fp8,
      absl::StrReplaceAll(experts == 0 ? kPlain : kRouted, {{"$PROLOGUE", prologue}, {"$EPILOGUE", epilogue}}));
  return absl::StrReplaceAll(WithRows(text, "num_tokens"), {{"$K", absl::StrCat(depth)},
                                                            {"$N", absl::StrCat(outputs)},
                                                            {"$M", absl::StrCat(std::max(experts, 1) * outputs)},
                                                            {"$W", absl::StrCat(width)},
                                                            {"$R", absl::StrCat(rows.back())},
                                                            {"$T", bits == 16 ? dtype : "f32"},
                                                            {"$I", input_type},
                                                            {"$Q", absl::StrCat("ui", bits)},
                                                            {"$S", scale_type},
                                                            {"$G", absl::StrCat(CeilDiv(depth, group))},
                                                            {"$Z", absl::StrCat(group)},
                                                            {"$E", absl::StrCat(experts)},
                                                            {"$C", absl::StrCat(choices)},
                                                            {"$B", renormalize ? "true" : "false"}});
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
