// RUN: vlm-opt %s --vlm-pad-widths | FileCheck %s

!row = tensor<?x8xf32>
!hidden = tensor<?x100xf32>
!up = tensor<100x8xf32>
!down = tensor<8x100xf32>

// CHECK-LABEL: @gated_with_a_bias
// CHECK: %[[GATE:.*]] = vlm.pad %0 : (tensor<100x8xf32>) -> tensor<128x8xf32>
// CHECK-NEXT: vlm.matmul %arg0, %[[GATE]] : {{.*}} -> tensor<?x128xf32>
// CHECK-NEXT: %[[BIAS:.*]] = vlm.pad %1 : (tensor<100xf16>) -> tensor<128xf16>
// CHECK-NEXT: vlm.binary add %{{.*}}, %[[BIAS]] :
// CHECK: %[[INNER:.*]] = vlm.binary mul {{.*}} -> tensor<?x128xf32>
// CHECK-NEXT: %[[DOWN:.*]] = vlm.pad %2 : (tensor<8x100xf32>) -> tensor<8x128xf32>
// CHECK-NEXT: vlm.matmul %[[INNER]], %[[DOWN]] : {{.*}} -> tensor<?x8xf32>
func.func @gated_with_a_bias(%x: !row) -> !row {
  %w = vlm.weight "w" : !up
  %bias = vlm.weight "bias" : tensor<100xf16>
  %down = vlm.weight "down" : !down
  %gate = vlm.matmul %x, %w : (!row, !up) -> !hidden
  %biased = vlm.binary add %gate, %bias : (!hidden, tensor<100xf16>) -> !hidden
  %active = vlm.unary silu %biased : (!hidden) -> !hidden
  %up = vlm.matmul %x, %w : (!row, !up) -> !hidden
  %inner = vlm.binary mul %active, %up : (!hidden, !hidden) -> !hidden
  %y = vlm.matmul %inner, %down : (!hidden, !down) -> !row
  return %y : !row
}

// CHECK-LABEL: @quantized
// CHECK: vlm.dequantize {{.*}} {group_size = 8 : i64} : (tensor<128x8xui4>, tensor<128x1xf16>, tensor<128x1xui4>)
// CHECK: vlm.dequantize {{.*}} {group_size = 16 : i64} : (tensor<8x128xui4>, tensor<8x8xf16>, tensor<8x8xui4>)
func.func @quantized(%x: !row) -> !row {
  %q1 = vlm.weight "q1" : tensor<100x8xui4>
  %s1 = vlm.weight "s1" : tensor<100x1xf16>
  %z1 = vlm.weight "z1" : tensor<100x1xui4>
  %up = vlm.dequantize %q1, %s1, %z1 {group_size = 8} : (tensor<100x8xui4>, tensor<100x1xf16>, tensor<100x1xui4>) -> !up
  %q2 = vlm.weight "q2" : tensor<8x100xui4>
  %s2 = vlm.weight "s2" : tensor<8x7xf16>
  %z2 = vlm.weight "z2" : tensor<8x7xui4>
  %down = vlm.dequantize %q2, %s2, %z2 {group_size = 16} : (tensor<8x100xui4>, tensor<8x7xf16>, tensor<8x7xui4>) -> !down
  %a = vlm.matmul %x, %up : (!row, !up) -> !hidden
  %y = vlm.matmul %a, %down : (!hidden, !down) -> !row
  return %y : !row
}

// CHECK-LABEL: @one_group_a_row
// CHECK: vlm.dequantize {{.*}} {group_size = 128 : i64} : (tensor<8x128xui8>, tensor<8x1xf16>, tensor<8x1xui8>)
func.func @one_group_a_row(%x: !row) -> !row {
  %up = vlm.weight "up" : !up
  %q = vlm.weight "q" : tensor<8x100xui8>
  %s = vlm.weight "s" : tensor<8x1xf16>
  %z = vlm.weight "z" : tensor<8x1xui8>
  %down = vlm.dequantize %q, %s, %z {group_size = 100} : (tensor<8x100xui8>, tensor<8x1xf16>, tensor<8x1xui8>) -> !down
  %a = vlm.matmul %x, %up : (!row, !up) -> !hidden
  %y = vlm.matmul %a, %down : (!hidden, !down) -> !row
  return %y : !row
}

// CHECK-LABEL: @aligned
// CHECK-NOT: vlm.pad
func.func @aligned(%x: !row) -> !row {
  %w = vlm.weight "w" : tensor<8x8xf32>
  %a = vlm.matmul %x, %w : (!row, tensor<8x8xf32>) -> !row
  %y = vlm.matmul %a, %w : (!row, tensor<8x8xf32>) -> !row
  return %y : !row
}

// CHECK-LABEL: @sigmoid_of_zero
// CHECK-NOT: vlm.pad
func.func @sigmoid_of_zero(%x: !row) -> !row {
  %up = vlm.weight "up" : !up
  %down = vlm.weight "down" : !down
  %a = vlm.matmul %x, %up : (!row, !up) -> !hidden
  %b = vlm.unary sigmoid %a : (!hidden) -> !hidden
  %y = vlm.matmul %b, %down : (!hidden, !down) -> !row
  return %y : !row
}

// CHECK-LABEL: @division_by_zero
// CHECK-NOT: vlm.pad
func.func @division_by_zero(%x: !row) -> !row {
  %up = vlm.weight "up" : !up
  %down = vlm.weight "down" : !down
  %a = vlm.matmul %x, %up : (!row, !up) -> !hidden
  %b = vlm.binary div %a, %a : (!hidden, !hidden) -> !hidden
  %y = vlm.matmul %b, %down : (!hidden, !down) -> !row
  return %y : !row
}

// CHECK-LABEL: @norm_counts_columns
// CHECK-NOT: vlm.pad
func.func @norm_counts_columns(%x: !row) -> !row {
  %up = vlm.weight "up" : !up
  %down = vlm.weight "down" : !down
  %a = vlm.matmul %x, %up : (!row, !up) -> !hidden
  %gain = vlm.weight "gain" : tensor<100xf32>
  %b = vlm.layer_norm %a, %gain {epsilon = 0.5 : f32} : (!hidden, tensor<100xf32>) -> !hidden
  %y = vlm.matmul %b, %down : (!hidden, !down) -> !row
  return %y : !row
}

// CHECK-LABEL: @argument
// CHECK-NOT: vlm.pad
func.func @argument(%x: !row, %z: !hidden) -> !row {
  %up = vlm.weight "up" : !up
  %down = vlm.weight "down" : !down
  %a = vlm.matmul %x, %up : (!row, !up) -> !hidden
  %b = vlm.binary add %a, %z : (!hidden, !hidden) -> !hidden
  %y = vlm.matmul %b, %down : (!hidden, !down) -> !row
  return %y : !row
}

// CHECK-LABEL: @another_user
// CHECK-NOT: vlm.pad
func.func @another_user(%x: !row) -> (!row, !hidden) {
  %up = vlm.weight "up" : !up
  %down = vlm.weight "down" : !down
  %a = vlm.matmul %x, %up : (!row, !up) -> !hidden
  %b = vlm.unary relu %a : (!hidden) -> !hidden
  %y = vlm.matmul %b, %down : (!hidden, !down) -> !row
  return %y, %a : !row, !hidden
}

!even = tensor<?x104xf32>

// 104 columns would do for 16 bits.
// CHECK-LABEL: @rounded_to_fp8
// CHECK: vlm.round_to_fp8 {{.*}} {group_size = 128 : i64} : (tensor<?x128xf32>) -> tensor<?x128xf32>
// CHECK: vlm.dequantize {{.*}} {group_size = 128 : i64} : (tensor<8x128xf8E4M3FN>, tensor<8x1xf32>)
func.func @rounded_to_fp8(%x: !row) -> !row {
  %up = vlm.weight "up" : tensor<104x8xf32>
  %wq = vlm.weight "wq" : tensor<8x104xf8E4M3FN>
  %ws = vlm.weight "ws" : tensor<8x1xf32>
  %w = vlm.dequantize %wq, %ws {group_size = 104} : (tensor<8x104xf8E4M3FN>, tensor<8x1xf32>) -> tensor<8x104xf32>
  %a = vlm.matmul %x, %up : (!row, tensor<104x8xf32>) -> !even
  %b = vlm.round_to_fp8 %a {group_size = 104} : (!even) -> !even
  %y = vlm.matmul %b, %w : (!even, tensor<8x104xf32>) -> !row
  return %y : !row
}

// CHECK-LABEL: @quantized_by_one_scale
// CHECK: vlm.quantize {{.*}} -> tensor<?x128xf8E4M3FN>
func.func @quantized_by_one_scale(%x: !row) -> !row {
  %up = vlm.weight "up" : !up
  %scales = vlm.weight "scales" : tensor<1xf32>
  %wq = vlm.weight "wq" : tensor<8x100xf8E4M3FN>
  %ws = vlm.weight "ws" : tensor<8x1xf32>
  %w = vlm.dequantize %wq, %ws {group_size = 100} : (tensor<8x100xf8E4M3FN>, tensor<8x1xf32>) -> tensor<8x100xf32>
  %a = vlm.matmul %x, %up : (!row, !up) -> !hidden
  %b = vlm.quantize %a, %scales : (!hidden, tensor<1xf32>) -> tensor<?x100xf8E4M3FN>
  %y = vlm.matmul %b, %w : (tensor<?x100xf8E4M3FN>, !down) -> !row
  return %y : !row
}

// CHECK-LABEL: @quantized_in_runs
// CHECK-NOT: vlm.pad
func.func @quantized_in_runs(%x: !row) -> !row {
  %up = vlm.weight "up" : !up
  %scales = vlm.weight "scales" : tensor<2xf32>
  %wq = vlm.weight "wq" : tensor<8x100xf8E4M3FN>
  %ws = vlm.weight "ws" : tensor<8x1xf32>
  %w = vlm.dequantize %wq, %ws {group_size = 100} : (tensor<8x100xf8E4M3FN>, tensor<8x1xf32>) -> tensor<8x100xf32>
  %a = vlm.matmul %x, %up : (!row, !up) -> !hidden
  %b = vlm.quantize %a, %scales : (!hidden, tensor<2xf32>) -> tensor<?x100xf8E4M3FN>
  %y = vlm.matmul %b, %w : (tensor<?x100xf8E4M3FN>, !down) -> !row
  return %y : !row
}

// CHECK-LABEL: @made_by_experts
// CHECK-NOT: vlm.pad
func.func @made_by_experts(%x: !row, %experts: tensor<?xi32>) -> !row {
  %up = vlm.weight "up" : tensor<200x8xf32>
  %down = vlm.weight "down" : !down
  %a = vlm.matmul %x, %up, %experts : (!row, tensor<200x8xf32>, tensor<?xi32>) -> !hidden
  %y = vlm.matmul %a, %down : (!hidden, !down) -> !row
  return %y : !row
}
