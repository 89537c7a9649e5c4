// RUN: vlm-opt %s --vlm-assign-dtypes=dtype=bf16 | FileCheck %s
// RUN: vlm-opt %s --vlm-assign-dtypes=dtype=f32 | FileCheck %s --check-prefix=F32 --implicit-check-not=vlm.cast
// RUN: not vlm-opt %s --vlm-assign-dtypes=dtype=fp4 2>&1 | FileCheck %s --check-prefix=BAD
// BAD: dtype must be f32, bf16 or f16, but is 'fp4'

!row = tensor<?x8xf32>
!ids = tensor<?xi32>
!cache = !vlm.kv_cache<1, 2, 4, 64, f16>

// CHECK-LABEL: @matmuls_share_a_cast
// CHECK-NEXT: %[[HALF:.*]] = vlm.weight "half"
// CHECK-NEXT: %[[BRAIN:.*]] = vlm.weight "brain"
// CHECK-NEXT: %[[X:.*]] = vlm.cast %arg0 : {{.*}} -> tensor<?x8xbf16>
// CHECK-NEXT: %[[W:.*]] = vlm.cast %[[HALF]] : {{.*}} -> tensor<8x8xbf16>
// CHECK-NEXT: vlm.matmul %[[X]], %[[W]] : {{.*}} -> tensor<?x8xf32>
// CHECK-NEXT: vlm.matmul %[[X]], %[[BRAIN]] :
// F32: vlm.matmul %arg0, %0 : (tensor<?x8xf32>, tensor<8x8xf16>)
func.func @matmuls_share_a_cast(%x: !row) {
  %half = vlm.weight "half" : tensor<8x8xf16>
  %brain = vlm.weight "brain" : tensor<8x8xbf16>
  %a = vlm.matmul %x, %half : (!row, tensor<8x8xf16>) -> !row
  %b = vlm.matmul %x, %brain : (!row, tensor<8x8xbf16>) -> !row
  return
}

// CHECK-LABEL: @scales_gains_and_biases_stay
// CHECK-NOT: vlm.cast
// CHECK: %[[N:.*]] = vlm.rms_norm
// CHECK-NEXT: vlm.cast %[[N]]
// CHECK-NOT: vlm.cast
func.func @scales_gains_and_biases_stay(%x: !row) {
  %q = vlm.weight "q" : tensor<8x8xui4>
  %s = vlm.weight "s" : tensor<8x1xf16>
  %z = vlm.weight "z" : tensor<8x1xui4>
  %v = vlm.weight "v" : tensor<8xf16>
  %w = vlm.dequantize %q, %s, %z {group_size = 8}
      : (tensor<8x8xui4>, tensor<8x1xf16>, tensor<8x1xui4>) -> tensor<8x8xf32>
  %n = vlm.rms_norm %x, %v {epsilon = 0.5 : f32} : (!row, tensor<8xf16>) -> !row
  %a = vlm.matmul %n, %w : (!row, tensor<8x8xf32>) -> !row
  %b = vlm.binary add %a, %v : (!row, tensor<8xf16>) -> !row
  return
}

// CHECK-LABEL: @only_constant_tables_are_rounded
// CHECK: %[[TABLE:.*]] = vlm.cast %0 : (tensor<16x8xf32>) -> tensor<16x8xbf16>
// CHECK-NEXT: %[[X:.*]] = vlm.gather %[[TABLE]], %arg0
// CHECK-NEXT: vlm.gather %[[X]], %arg0
// CHECK: vlm.matmul %{{.*}}, %[[TABLE]] :
func.func @only_constant_tables_are_rounded(%ids: !ids) {
  %table = vlm.weight "embedding" : tensor<16x8xf32>
  %x = vlm.gather %table, %ids : (tensor<16x8xf32>, !ids) -> !row
  %y = vlm.gather %x, %ids : (!row, !ids) -> !row
  %logits = vlm.matmul %y, %table : (!row, tensor<16x8xf32>) -> tensor<?x16xf32>
  return
}

// CHECK-LABEL: @attention
// CHECK-SAME: !vlm.kv_cache<1, 2, 4, 64, bf16>
// CHECK-NEXT: vlm.kv_write key %arg1, %arg0, {{.*}} -> !vlm.kv_cache<1, 2, 4, 64, bf16>
// CHECK-NEXT: %[[Q:.*]] = vlm.cast %arg0
// CHECK-NEXT: vlm.attention %[[Q]], {{.*}} -> tensor<?x8xf32>
// F32: vlm.attention %arg0, {{.*}} !vlm.kv_cache<1, 2, 4, 64, f32>
func.func @attention(%x: !row, %cache: !cache, %i: !ids, %s: tensor<?x4xi32>) {
  %c = vlm.kv_write key %cache, %x, %i {layer = 0} : (!cache, !row, !ids) -> !cache
  %y = vlm.attention %x, %c, %s, %i {layer = 0, scale = 1.0 : f32, window = 0}
      : (!row, !cache, tensor<?x4xi32>, !ids) -> !row
  return
}

// CHECK-LABEL: @span_attention
// CHECK-NEXT: vlm.kv_scratch {{.*}} -> !vlm.kv_cache<1, 2, 4, 64, bf16>
// CHECK-NEXT: vlm.kv_write key {{.*}} -> !vlm.kv_cache<1, 2, 4, 64, bf16>
// CHECK-NEXT: %[[Q:.*]] = vlm.cast %arg0
// CHECK-NEXT: vlm.span_attention %[[Q]], {{.*}} -> tensor<?x8xf32>
// F32: vlm.span_attention %arg0, {{.*}} !vlm.kv_cache<1, 2, 4, 64, f32>
func.func @span_attention(%x: !row, %i: !ids, %s: tensor<?x2xi32>) {
  %cache = vlm.kv_scratch %i : (!ids) -> !cache
  %c = vlm.kv_write key %cache, %x, %i {layer = 0} : (!cache, !row, !ids) -> !cache
  %y = vlm.span_attention %x, %c, %s {longest = 0, scale = 1.0 : f32} : (!row, !cache, tensor<?x2xi32>) -> !row
  return
}

!joined = tensor<?x16xf32, #vlm.rows<"m">>

// CHECK-LABEL: @rows_are_rounded_before_they_join
// CHECK: %[[X:.*]] = vlm.cast %arg0 : {{.*}} -> tensor<?x8xbf16>
// CHECK-NEXT: %[[JOINED:.*]] = vlm.join_rows %[[X]] : {{.*}} -> tensor<?x16xbf16, #vlm.rows<"m">>
// CHECK-NEXT: vlm.matmul %[[JOINED]]
func.func @rows_are_rounded_before_they_join(%x: !row) {
  %w = vlm.weight "w" : tensor<8x16xbf16>
  %a = vlm.join_rows %x : (!row) -> !joined
  %y = vlm.matmul %a, %w : (!joined, tensor<8x16xbf16>) -> !row
  return
}

!fp8 = tensor<?x8xf8E4M3FN>
!fp8_cache = !vlm.kv_cache<1, 2, 4, 64, f8E4M3FN>

// CHECK-LABEL: @fp8_inputs_are_not_rounded_again
// CHECK: vlm.dequantize
// CHECK-NEXT: %[[X:.*]] = vlm.cast %arg0 : {{.*}} -> tensor<?x8xbf16>
// CHECK-NEXT: %[[ROUNDED:.*]] = vlm.round_to_fp8 %[[X]]
// CHECK-NEXT: vlm.matmul %[[ROUNDED]],
// CHECK-NEXT: vlm.matmul %arg1,
func.func @fp8_inputs_are_not_rounded_again(%x: !row, %quantized: !fp8) {
  %wq = vlm.weight "wq" : tensor<8x8xf8E4M3FN>
  %ws = vlm.weight "ws" : tensor<8x1xf32>
  %w = vlm.dequantize %wq, %ws {group_size = 8} : (tensor<8x8xf8E4M3FN>, tensor<8x1xf32>) -> tensor<8x8xf32>
  %rounded = vlm.round_to_fp8 %x {group_size = 8} : (!row) -> !row
  %a = vlm.matmul %rounded, %w : (!row, tensor<8x8xf32>) -> !row
  %b = vlm.matmul %quantized, %w : (!fp8, tensor<8x8xf32>) -> !row
  return
}

// CHECK-LABEL: @an_fp8_cache_stays_and_takes_f16_queries
// CHECK-NEXT: %[[Q:.*]] = vlm.cast %arg0 : {{.*}} -> tensor<?x8xf16>
// CHECK-NEXT: vlm.attention %[[Q]], {{.*}} !vlm.kv_cache<1, 2, 4, 64, f8E4M3FN>
// F32: vlm.attention %arg0, {{.*}} !vlm.kv_cache<1, 2, 4, 64, f8E4M3FN>
func.func @an_fp8_cache_stays_and_takes_f16_queries(%x: !row, %cache: !fp8_cache, %i: !ids, %s: tensor<?x4xi32>) {
  %y = vlm.attention %x, %cache, %s, %i {layer = 0, scale = 1.0 : f32, window = 0}
      : (!row, !fp8_cache, tensor<?x4xi32>, !ids) -> !row
  return
}

// CHECK-LABEL: @only_computed_rows_are_rounded_to_blend
// CHECK-NEXT: %[[TABLE:.*]] = vlm.weight
// CHECK-NEXT: vlm.blend_rows %[[TABLE]],
// CHECK-NEXT: %[[X:.*]] = vlm.cast %arg0 : {{.*}} -> tensor<?x8xbf16>
// CHECK-NEXT: vlm.blend_rows %[[X]],
func.func @only_computed_rows_are_rounded_to_blend(%x: !row, %i: tensor<?x2xi32>, %f: tensor<?x2xf32>) {
  %table = vlm.weight "table" : tensor<4x8xf32>
  %a = vlm.blend_rows %table, %i, %f : (tensor<4x8xf32>, tensor<?x2xi32>, tensor<?x2xf32>) -> !row
  %b = vlm.blend_rows %x, %i, %f : (!row, tensor<?x2xi32>, tensor<?x2xf32>) -> !row
  return
}
