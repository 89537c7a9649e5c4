// RUN: vlm-opt %s --vlm-merge-matmuls | FileCheck %s

!row = tensor<?x8xf32>
!w = tensor<8x8xf32>
!q4 = tensor<8x8xui4>
!z4 = tensor<8x1xui4>
!s = tensor<8x1xf16>

// CHECK-LABEL: @dense
// CHECK-NEXT: %[[A:.*]] = vlm.weight "a"
// CHECK-NEXT: %[[STORED:.*]] = vlm.weight "b"
// CHECK-NEXT: %[[B:.*]] = vlm.cast %[[STORED]]
// CHECK-NEXT: %[[W:.*]] = vlm.concat %[[A]], %[[B]] : {{.*}} -> tensor<10x8xf32>
// CHECK-NEXT: %[[Y:.*]] = vlm.matmul %arg0, %[[W]] : {{.*}} -> tensor<?x10xf32>
// CHECK-NEXT: %[[FIRST:.*]] = vlm.slice %[[Y]] {offset = 0 : i64} {{.*}} -> tensor<?x8xf32>
// CHECK-NEXT: %[[SECOND:.*]] = vlm.slice %[[Y]] {offset = 8 : i64} {{.*}} -> tensor<?x2xf32>
// CHECK-NEXT: %[[ACTIVE:.*]] = vlm.unary silu %[[FIRST]]
// CHECK-NEXT: return %[[ACTIVE]], %[[SECOND]]
func.func @dense(%x: !row) -> (!row, tensor<?x2xf32>) {
  %a = vlm.weight "a" : !w
  %first = vlm.matmul %x, %a : (!row, !w) -> !row
  %active = vlm.unary silu %first : (!row) -> !row
  %stored = vlm.weight "b" : tensor<2x8xf16>
  %b = vlm.cast %stored : (tensor<2x8xf16>) -> tensor<2x8xf32>
  %second = vlm.matmul %x, %b : (!row, tensor<2x8xf32>) -> tensor<?x2xf32>
  return %active, %second : !row, tensor<?x2xf32>
}

// CHECK-LABEL: @quantized
// CHECK-NEXT: %[[FIRST:.*]] = vlm.weight "q1"
// CHECK-NEXT: %[[SECOND:.*]] = vlm.weight "q2"
// CHECK-NEXT: %[[Q:.*]] = vlm.concat %[[FIRST]], %[[SECOND]] : {{.*}} -> tensor<16x8xui4>
// CHECK: %[[S:.*]] = vlm.concat {{.*}} -> tensor<16x1xf16>
// CHECK: %[[Z:.*]] = vlm.concat {{.*}} -> tensor<16x1xui4>
// CHECK-NEXT: %[[W:.*]] = vlm.dequantize %[[Q]], %[[S]], %[[Z]] {group_size = 8 : i64}
// CHECK-NEXT: vlm.matmul %arg0, %[[W]]
// CHECK-NEXT: vlm.slice
// CHECK-NEXT: vlm.slice
// CHECK-NEXT: return
func.func @quantized(%x: !row) -> (!row, !row) {
  %q1 = vlm.weight "q1" : !q4
  %q2 = vlm.weight "q2" : !q4
  %s = vlm.weight "s" : !s
  %z = vlm.weight "z" : !z4
  %w1 = vlm.dequantize %q1, %s, %z {group_size = 8} : (!q4, !s, !z4) -> !w
  %w2 = vlm.dequantize %q2, %s, %z {group_size = 8} : (!q4, !s, !z4) -> !w
  %a = vlm.matmul %x, %w1 : (!row, !w) -> !row
  %b = vlm.matmul %x, %w2 : (!row, !w) -> !row
  return %a, %b : !row, !row
}

// CHECK-LABEL: @other_input_or_element_type
// CHECK-NOT: vlm.concat
func.func @other_input_or_element_type(%x: !row, %y: !row) -> (!row, !row, !row) {
  %w = vlm.weight "w" : !w
  %half = vlm.weight "half" : tensor<8x8xf16>
  %a = vlm.matmul %x, %w : (!row, !w) -> !row
  %b = vlm.matmul %y, %w : (!row, !w) -> !row
  %c = vlm.matmul %x, %half : (!row, tensor<8x8xf16>) -> !row
  return %a, %b, %c : !row, !row, !row
}

// Each weight differs from the first in one respect.
// CHECK-LABEL: @other_quantization
// CHECK-NOT: vlm.concat
func.func @other_quantization(%x: !row) -> (!row, !row, !row, !row, !row) {
  %q = vlm.weight "q" : !q4
  %s = vlm.weight "s" : !s
  %z = vlm.weight "z" : !z4
  %q8 = vlm.weight "q8" : tensor<8x8xui8>
  %z8 = vlm.weight "z8" : tensor<8x1xui8>
  %brain = vlm.weight "brain" : tensor<8x1xbf16>
  %first = vlm.dequantize %q, %s, %z {group_size = 8} : (!q4, !s, !z4) -> !w
  %group = vlm.dequantize %q, %s, %z {group_size = 16} : (!q4, !s, !z4) -> !w
  %bits = vlm.dequantize %q8, %s, %z8 {group_size = 8} : (tensor<8x8xui8>, !s, tensor<8x1xui8>) -> !w
  %scales = vlm.dequantize %q, %brain, %z {group_size = 8} : (!q4, tensor<8x1xbf16>, !z4) -> !w
  %dense = vlm.weight "dense" : !w
  %a = vlm.matmul %x, %first : (!row, !w) -> !row
  %b = vlm.matmul %x, %group : (!row, !w) -> !row
  %c = vlm.matmul %x, %bits : (!row, !w) -> !row
  %d = vlm.matmul %x, %scales : (!row, !w) -> !row
  %e = vlm.matmul %x, %dense : (!row, !w) -> !row
  return %a, %b, %c, %d, %e : !row, !row, !row, !row, !row
}

!ids = tensor<?xi32>

// CHECK-LABEL: @fp8_experts
// CHECK: %[[Q:.*]] = vlm.concat {{.*}} {stacked = 2 : i64} : {{.*}} -> tensor<14x8xf8E4M3FN>
// CHECK: %[[S:.*]] = vlm.concat {{.*}} {stacked = 2 : i64} : {{.*}} -> tensor<14x1xf32>
// CHECK-NEXT: %[[W:.*]] = vlm.dequantize %[[Q]], %[[S]] {group_size = 8 : i64}
// CHECK-NEXT: %[[Y:.*]] = vlm.matmul %arg0, %[[W]], %arg1 : {{.*}} -> tensor<?x7xf32>
// CHECK-NEXT: vlm.slice %[[Y]] {offset = 0 : i64} {{.*}} -> tensor<?x4xf32>
// CHECK-NEXT: vlm.slice %[[Y]] {offset = 4 : i64} {{.*}} -> tensor<?x3xf32>
func.func @fp8_experts(%x: !row, %experts: !ids) -> (tensor<?x4xf32>, tensor<?x3xf32>) {
  %wq = vlm.weight "wq" : tensor<8x8xf8E4M3FN>
  %ws = vlm.weight "ws" : tensor<8x1xf32>
  %w = vlm.dequantize %wq, %ws {group_size = 8} : (tensor<8x8xf8E4M3FN>, tensor<8x1xf32>) -> tensor<8x8xf32>
  %vq = vlm.weight "vq" : tensor<6x8xf8E4M3FN>
  %vs = vlm.weight "vs" : tensor<6x1xf32>
  %v = vlm.dequantize %vq, %vs {group_size = 8} : (tensor<6x8xf8E4M3FN>, tensor<6x1xf32>) -> tensor<6x8xf32>
  %a = vlm.matmul %x, %w, %experts : (!row, !w, !ids) -> tensor<?x4xf32>
  %b = vlm.matmul %x, %v, %experts : (!row, tensor<6x8xf32>, !ids) -> tensor<?x3xf32>
  return %a, %b : tensor<?x4xf32>, tensor<?x3xf32>
}

// CHECK-LABEL: @other_experts_or_none
// CHECK-NOT: vlm.concat
func.func @other_experts_or_none(%x: !row, %first: !ids, %second: !ids) -> (!row, !row, !row) {
  %stack = vlm.weight "stack" : tensor<16x8xf32>
  %w = vlm.weight "w" : !w
  %a = vlm.matmul %x, %stack, %first : (!row, tensor<16x8xf32>, !ids) -> !row
  %b = vlm.matmul %x, %stack, %second : (!row, tensor<16x8xf32>, !ids) -> !row
  %c = vlm.matmul %x, %w : (!row, !w) -> !row
  return %a, %b, %c : !row, !row, !row
}
