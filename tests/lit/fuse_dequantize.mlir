// RUN: vlm-opt %s --vlm-fuse-dequantize --split-input-file --verify-diagnostics | FileCheck %s

!row = tensor<?x8xf32>
!w = tensor<8x8xf32>

// CHECK-LABEL: @dense
// CHECK-NEXT: %[[W:.*]] = vlm.weight
// CHECK-NEXT: %[[Y:.*]] = vlm.fusion -> tensor<?x8xf32> prologue {
// CHECK-NEXT:   vlm.yield %arg0
// CHECK-NEXT: } anchor {
// CHECK-NEXT: ^bb0(%[[INPUT:.*]]: tensor<?x8xf32>):
// CHECK-NEXT:   %[[PRODUCT:.*]] = vlm.matmul %[[INPUT]], %[[W]]
// CHECK-NEXT:   vlm.yield %[[PRODUCT]]
// CHECK-NEXT: } epilogue {
// CHECK-NEXT: ^bb0(%[[SUM:.*]]: tensor<?x8xf32>):
// CHECK-NEXT:   vlm.yield %[[SUM]]
// CHECK-NEXT: }
// CHECK-NEXT: return %[[Y]]
func.func @dense(%x: !row) -> !row {
  %unused = vlm.weight "unused" : !w
  %w = vlm.weight "w" : !w
  %y = vlm.matmul %x, %w : (!row, !w) -> !row
  return %y : !row
}

// CHECK-LABEL: @each_matmul_gets_its_dequantize
// CHECK-NOT: vlm.dequantize
// CHECK: anchor {
// CHECK-NEXT: ^bb0
// CHECK-NEXT: %[[W:.*]] = vlm.dequantize %0, %1, %2
// CHECK-NEXT: vlm.matmul %{{.*}}, %[[W]]
// CHECK: anchor {
// CHECK-NEXT: ^bb0
// CHECK-NEXT: %[[W:.*]] = vlm.dequantize %0, %1, %2
// CHECK-NEXT: vlm.matmul %{{.*}}, %[[W]]
func.func @each_matmul_gets_its_dequantize(%x: !row) -> !row {
  %q = vlm.weight "q" : tensor<8x8xui4>
  %s = vlm.weight "s" : tensor<8x1xf16>
  %z = vlm.weight "z" : tensor<8x1xui4>
  %w = vlm.dequantize %q, %s, %z {group_size = 8} : (tensor<8x8xui4>, tensor<8x1xf16>, tensor<8x1xui4>) -> !w
  %a = vlm.matmul %x, %w : (!row, !w) -> !row
  %b = vlm.matmul %a, %w : (!row, !w) -> !row
  return %b : !row
}

// CHECK-LABEL: @rounding_joins_the_anchor
// CHECK-NOT: vlm.round_to_fp8
// CHECK: vlm.yield %arg0 : tensor<?x8xbf16>
// CHECK-NEXT: } anchor {
// CHECK-NEXT: ^bb0(%[[INPUT:.*]]: tensor<?x8xbf16>):
// CHECK-NEXT: %[[ROUNDED:.*]] = vlm.round_to_fp8 %[[INPUT]] {group_size = 4 : i64}
// CHECK-NEXT: %[[W:.*]] = vlm.dequantize
// CHECK-NEXT: vlm.matmul %[[ROUNDED]], %[[W]]
func.func @rounding_joins_the_anchor(%x: tensor<?x8xbf16>) -> !row {
  %wq = vlm.weight "wq" : tensor<8x8xf8E4M3FN>
  %ws = vlm.weight "ws" : tensor<8x1xf32>
  %w = vlm.dequantize %wq, %ws {group_size = 8} : (tensor<8x8xf8E4M3FN>, tensor<8x1xf32>) -> tensor<8x8xf32>
  %a = vlm.round_to_fp8 %x {group_size = 4} : (tensor<?x8xbf16>) -> !row
  %y = vlm.matmul %a, %w : (!row, !w) -> !row
  return %y : !row
}

// CHECK-LABEL: @quantize_stays_outside
// CHECK: %[[Q:.*]] = vlm.quantize
// CHECK-NEXT: prologue {
// CHECK-NEXT: vlm.yield %[[Q]]
func.func @quantize_stays_outside(%x: !row) -> !row {
  %scale = vlm.weight "scale" : tensor<1xf32>
  %wq = vlm.weight "wq" : tensor<8x8xf8E4M3FN>
  %ws = vlm.weight "ws" : tensor<8x1xf32>
  %w = vlm.dequantize %wq, %ws {group_size = 8} : (tensor<8x8xf8E4M3FN>, tensor<8x1xf32>) -> tensor<8x8xf32>
  %a = vlm.quantize %x, %scale : (!row, tensor<1xf32>) -> tensor<?x8xf8E4M3FN>
  %y = vlm.matmul %a, %w : (tensor<?x8xf8E4M3FN>, !w) -> !row
  return %y : !row
}

// -----

func.func @quantized_table(%ids: tensor<?xi32>) -> tensor<?x8xf32> {
  %q = vlm.weight "q" : tensor<8x8xui4>
  %s = vlm.weight "s" : tensor<8x1xf16>
  %z = vlm.weight "z" : tensor<8x1xui4>
  // expected-error @+1 {{can only be used as the weights of a vlm.matmul}}
  %w = vlm.dequantize %q, %s, %z {group_size = 8}
      : (tensor<8x8xui4>, tensor<8x1xf16>, tensor<8x1xui4>) -> tensor<8x8xf32>
  %y = vlm.gather %w, %ids : (tensor<8x8xf32>, tensor<?xi32>) -> tensor<?x8xf32>
  return %y : tensor<?x8xf32>
}

// -----

func.func @rounding_for_another_op(%x: tensor<?x8xf32>) -> tensor<?x8xf32> {
  // expected-error @+1 {{can only be used as the input of a vlm.matmul}}
  %a = vlm.round_to_fp8 %x {group_size = 8} : (tensor<?x8xf32>) -> tensor<?x8xf32>
  %y = vlm.unary relu %a : (tensor<?x8xf32>) -> tensor<?x8xf32>
  return %y : tensor<?x8xf32>
}
