// RUN: vlm-opt %s --vlm-inline-fusions | FileCheck %s

!row = tensor<?x8xf32>
!w = tensor<8x8xf32>

// CHECK-LABEL: @anchored_then_rowwise
// CHECK: vlm.weight "z"
// CHECK-NEXT: %[[A:.*]] = vlm.unary relu %arg0
// CHECK-NEXT: %[[W:.*]] = vlm.dequantize
// CHECK-NEXT: %[[SUM:.*]] = vlm.matmul %[[A]], %[[W]]
// CHECK-NEXT: %[[B:.*]] = vlm.unary neg %[[SUM]]
// CHECK-NEXT: %[[Y:.*]] = vlm.binary sub %[[SUM]], %[[B]]
// CHECK-NEXT: return %[[Y]]
func.func @anchored_then_rowwise(%x: !row) -> !row {
  %q = vlm.weight "q" : tensor<8x8xui4>
  %s = vlm.weight "s" : tensor<8x1xf16>
  %z = vlm.weight "z" : tensor<8x1xui4>
  %both:2 = vlm.fusion -> !row, !row prologue {
    %a = vlm.unary relu %x : (!row) -> !row
    vlm.yield %a : !row
  } anchor {
  ^bb0(%input: !row):
    %w = vlm.dequantize %q, %s, %z {group_size = 8} : (tensor<8x8xui4>, tensor<8x1xf16>, tensor<8x1xui4>) -> !w
    %product = vlm.matmul %input, %w : (!row, !w) -> !row
    vlm.yield %product : !row
  } epilogue {
  ^bb0(%sum: !row):
    %b = vlm.unary neg %sum : (!row) -> !row
    vlm.yield %sum, %b : !row, !row
  }
  %y = vlm.fusion -> !row epilogue {
    %c = vlm.binary sub %both#0, %both#1 : (!row, !row) -> !row
    vlm.yield %c : !row
  }
  return %y : !row
}
