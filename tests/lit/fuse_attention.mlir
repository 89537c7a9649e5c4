// RUN: vlm-opt %s --vlm-fuse-attention | FileCheck %s

!row = tensor<?x8xf32>
!ids = tensor<?xi32>
!sequences = tensor<?x4xi32>
!cache = !vlm.kv_cache<1, 2, 4, 64, f32>

// CHECK-LABEL: @gated
// CHECK-NEXT: %[[GATE:.*]] = vlm.unary sigmoid %arg0
// CHECK-NEXT: vlm.fusion -> tensor<?x8xf16> prologue {
// CHECK-NEXT:   vlm.yield %arg0
// CHECK-NEXT: } anchor {
// CHECK-NEXT: ^bb0(%[[Q:.*]]: tensor<?x8xf32>):
// CHECK-NEXT:   vlm.attention %[[Q]], %arg1, %arg2, %arg3
// CHECK:      } epilogue {
// CHECK-NEXT: ^bb0
// CHECK-NEXT:   vlm.unary tanh
// CHECK-NEXT:   vlm.binary mul %{{.*}}, %[[GATE]]
// CHECK-NEXT:   %[[Y:.*]] = vlm.cast
// CHECK-NEXT:   vlm.yield %[[Y]] :
func.func @gated(%q: !row, %c: !cache, %s: !sequences, %p: !ids) -> tensor<?x8xf16> {
  %a = vlm.attention %q, %c, %s, %p {layer = 0, scale = 1.0 : f32, window = 0} : (!row, !cache, !sequences, !ids) -> !row
  %b = vlm.unary tanh %a : (!row) -> !row
  %gate = vlm.unary sigmoid %q : (!row) -> !row
  %gated = vlm.binary mul %b, %gate : (!row, !row) -> !row
  %y = vlm.cast %gated : (!row) -> tensor<?x8xf16>
  return %y : tensor<?x8xf16>
}

// CHECK-LABEL: @slice_stays_outside
// CHECK: } epilogue {
// CHECK-NEXT: ^bb0
// CHECK-NEXT: vlm.yield
// CHECK-NEXT: }
// CHECK-NEXT: vlm.slice
// CHECK-NEXT: vlm.cast
func.func @slice_stays_outside(%q: !row, %c: !cache, %s: !sequences, %p: !ids) -> tensor<?x4xf16> {
  %a = vlm.attention %q, %c, %s, %p {layer = 0, scale = 1.0 : f32, window = 0} : (!row, !cache, !sequences, !ids) -> !row
  %b = vlm.slice %a {offset = 4} : (!row) -> tensor<?x4xf32>
  %y = vlm.cast %b : (tensor<?x4xf32>) -> tensor<?x4xf16>
  return %y : tensor<?x4xf16>
}

// CHECK-LABEL: @spans
// CHECK: } anchor {
// CHECK-NEXT: ^bb0(%[[Q:.*]]: tensor<?x8xf32>):
// CHECK-NEXT:   vlm.span_attention %[[Q]], %arg1, %arg2
// CHECK:      } epilogue {
// CHECK-NEXT: ^bb0
// CHECK-NEXT:   vlm.cast
// CHECK-NEXT:   vlm.yield
// CHECK-NEXT: }
// CHECK-NEXT: vlm.join_rows
func.func @spans(%q: !row, %c: !cache, %s: tensor<?x2xi32>) -> tensor<?x16xf16> {
  %a = vlm.span_attention %q, %c, %s {longest = 0, scale = 1.0 : f32} : (!row, !cache, tensor<?x2xi32>) -> !row
  %b = vlm.cast %a : (!row) -> tensor<?x8xf16>
  %y = vlm.join_rows %b : (tensor<?x8xf16>) -> tensor<?x16xf16>
  return %y : tensor<?x16xf16>
}

!fp8 = tensor<?x8xf8E4M3FN>

// The rounding needs the largest of a row, which no block has.
// CHECK-LABEL: @quantize_joins_and_rounding_does_not
// CHECK: } epilogue {
// CHECK-NEXT: ^bb0
// CHECK-NEXT: vlm.quantize
// CHECK-NEXT: vlm.yield
// CHECK-NEXT: }
// CHECK-NEXT: vlm.round_to_fp8
func.func @quantize_joins_and_rounding_does_not(%q: !row, %c: !cache, %s: !sequences, %p: !ids) -> (!row, !fp8) {
  %scale = vlm.weight "scale" : tensor<1xf32>
  %a = vlm.attention %q, %c, %s, %p {layer = 0, scale = 1.0 : f32, window = 0} : (!row, !cache, !sequences, !ids) -> !row
  %rounded = vlm.round_to_fp8 %a {group_size = 8} : (!row) -> !row
  %quantized = vlm.quantize %a, %scale : (!row, tensor<1xf32>) -> !fp8
  return %rounded, %quantized : !row, !fp8
}
