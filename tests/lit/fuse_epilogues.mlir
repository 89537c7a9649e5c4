// RUN: vlm-opt %s --vlm-fuse-dequantize --vlm-fuse-epilogues | FileCheck %s
// A second run finds nothing to do.
// RUN: vlm-opt %s --vlm-fuse-dequantize --vlm-fuse-epilogues --vlm-fuse-epilogues | FileCheck %s

!row = tensor<?x8xf32>
!wide = tensor<?x24xf32>
!head = tensor<?x4xf32>
!ids = tensor<?xi32>
!square = tensor<8x8xf32>
!tall = tensor<24x8xf32>
!cache = !vlm.kv_cache<1, 2, 4, 64, f32>

// The fusion moves below the bias, and above the norm that reads it.
// CHECK-LABEL: @bias_and_residual
// CHECK: %[[BIAS:.*]] = vlm.weight "bias"
// CHECK-NEXT: %[[Y:.*]]:2 = vlm.fusion
// CHECK: epilogue {
// CHECK-NEXT: ^bb0(%[[SUM:.*]]: tensor<?x8xf32>):
// CHECK-NEXT: %[[BIASED:.*]] = vlm.binary add %[[SUM]], %[[BIAS]]
// CHECK-NEXT: %[[ADDED:.*]] = vlm.binary add %arg0, %[[BIASED]]
// CHECK-NEXT: vlm.yield %[[SUM]], %[[ADDED]] :
// CHECK-NEXT: }
// CHECK-NEXT: %[[NORM:.*]] = vlm.rms_norm %[[Y]]#0
// CHECK-NEXT: return %[[NORM]], %[[Y]]#1
func.func @bias_and_residual(%x: !row) -> (!row, !row) {
  %w = vlm.weight "w" : !square
  %sum = vlm.matmul %x, %w : (!row, !square) -> !row
  %bias = vlm.weight "bias" : tensor<8xf32>
  %norm = vlm.rms_norm %sum, %bias {epsilon = 0.5 : f32} : (!row, tensor<8xf32>) -> !row
  %biased = vlm.binary add %sum, %bias : (!row, tensor<8xf32>) -> !row
  %y = vlm.binary add %x, %biased : (!row, !row) -> !row
  return %norm, %y : !row, !row
}

// CHECK-LABEL: @rope_and_kv_writes
// CHECK: epilogue {
// CHECK-COUNT-3: vlm.slice
// CHECK-NEXT: vlm.rope
// CHECK-NEXT: vlm.kv_write key
// CHECK-NEXT: %[[CACHE:.*]] = vlm.kv_write value
// CHECK-NEXT: vlm.rope
// CHECK-NEXT: %[[Q:.*]] = vlm.cast
// CHECK-NEXT: vlm.yield %[[CACHE]], %[[Q]] :
func.func @rope_and_kv_writes(%x: !row, %table: !head, %cache: !cache, %slots: !ids) -> tensor<?x8xf16> {
  %w = vlm.weight "w" : !tall
  %sum = vlm.matmul %x, %w : (!row, !tall) -> !wide
  %q = vlm.slice %sum {offset = 0} : (!wide) -> !row
  %k = vlm.slice %sum {offset = 8} : (!wide) -> !row
  %v = vlm.slice %sum {offset = 16} : (!wide) -> !row
  %keys = vlm.rope %k, %table : (!row, !head) -> !row
  %c1 = vlm.kv_write key %cache, %keys, %slots {layer = 0} : (!cache, !row, !ids) -> !cache
  %c2 = vlm.kv_write value %c1, %v, %slots {layer = 0} : (!cache, !row, !ids) -> !cache
  %queries = vlm.rope %q, %table : (!row, !head) -> !row
  %y = vlm.cast %queries : (!row) -> tensor<?x8xf16>
  return %y : tensor<?x8xf16>
}

// SwiGLU reads two columns, even with one of them twice. A third is too many.
// CHECK-LABEL: @two_offsets
// CHECK: epilogue {
// CHECK: vlm.unary silu
// CHECK-NEXT: vlm.binary mul
// CHECK-NEXT: vlm.binary sub
// CHECK-NEXT: vlm.yield
// CHECK-NEXT: }
// CHECK-NEXT: vlm.binary add
func.func @two_offsets(%x: !row) -> !row {
  %w = vlm.weight "w" : !tall
  %sum = vlm.matmul %x, %w : (!row, !tall) -> !wide
  %gate = vlm.slice %sum {offset = 0} : (!wide) -> !row
  %up = vlm.slice %sum {offset = 8} : (!wide) -> !row
  %third = vlm.slice %sum {offset = 16} : (!wide) -> !row
  %active = vlm.unary silu %gate : (!row) -> !row
  %a = vlm.binary mul %active, %up : (!row, !row) -> !row
  %b = vlm.binary sub %a, %gate : (!row, !row) -> !row
  %y = vlm.binary add %b, %third : (!row, !row) -> !row
  return %y : !row
}

// CHECK-LABEL: @rope_of_two_offsets
// CHECK: vlm.binary mul
// CHECK-NEXT: vlm.yield
// CHECK-NEXT: }
// CHECK-NEXT: vlm.rope
func.func @rope_of_two_offsets(%x: !row, %table: !head) -> !row {
  %w = vlm.weight "w" : !tall
  %sum = vlm.matmul %x, %w : (!row, !tall) -> !wide
  %a = vlm.slice %sum {offset = 0} : (!wide) -> !row
  %b = vlm.slice %sum {offset = 8} : (!wide) -> !row
  %both = vlm.binary mul %a, %b : (!row, !row) -> !row
  %y = vlm.rope %both, %table : (!row, !head) -> !row
  return %y : !row
}

// CHECK-LABEL: @rotated_is_not_rotated_or_sliced
// CHECK: epilogue {
// CHECK-NEXT: ^bb0
// CHECK-NEXT: vlm.rope
// CHECK-NEXT: vlm.yield
// CHECK-NEXT: }
// CHECK-NEXT: vlm.rope
// CHECK-NEXT: vlm.slice
func.func @rotated_is_not_rotated_or_sliced(%x: !row, %table: !head) -> (!row, !head) {
  %w = vlm.weight "w" : !square
  %sum = vlm.matmul %x, %w : (!row, !square) -> !row
  %once = vlm.rope %sum, %table : (!row, !head) -> !row
  %twice = vlm.rope %once, %table : (!row, !head) -> !row
  %part = vlm.slice %once {offset = 4} : (!row) -> !head
  return %twice, %part : !row, !head
}

// CHECK-LABEL: @what_rotated_combines_with
// CHECK-COUNT-4: vlm.rope
// CHECK-NEXT: vlm.binary add
// CHECK-NEXT: vlm.binary sub
// CHECK-NEXT: vlm.yield
// CHECK-NEXT: }
// CHECK-NEXT: vlm.binary mul
// CHECK-NEXT: vlm.binary max
// CHECK-NEXT: vlm.binary min
func.func @what_rotated_combines_with(%x: !row, %table: !head) -> (!row, !row, !row, !row) {
  %w = vlm.weight "w" : !tall
  %sum = vlm.matmul %x, %w : (!row, !tall) -> !wide
  %a = vlm.slice %sum {offset = 0} : (!wide) -> !row
  %b = vlm.slice %sum {offset = 8} : (!wide) -> !row
  %rotated = vlm.rope %a, %table : (!row, !head) -> !row
  %alike = vlm.rope %a, %table : (!row, !head) -> !row
  %other_offset = vlm.rope %b, %table : (!row, !head) -> !row
  %other_head = vlm.rope %a, %x : (!row, !row) -> !row
  %with_outer = vlm.binary add %x, %rotated : (!row, !row) -> !row
  %y1 = vlm.binary sub %with_outer, %alike : (!row, !row) -> !row
  %y2 = vlm.binary mul %rotated, %other_offset : (!row, !row) -> !row
  %y3 = vlm.binary max %rotated, %other_head : (!row, !row) -> !row
  %y4 = vlm.binary min %rotated, %a : (!row, !row) -> !row
  return %y1, %y2, %y3, %y4 : !row, !row, !row, !row
}

// CHECK-LABEL: @table_from_the_accumulator
// CHECK: epilogue {
// CHECK-NEXT: ^bb0
// CHECK-NEXT: vlm.yield
func.func @table_from_the_accumulator(%x: !row) -> !row {
  %w = vlm.weight "w" : !square
  %sum = vlm.matmul %x, %w : (!row, !square) -> !row
  %y = vlm.rope %sum, %sum : (!row, !row) -> !row
  return %y : !row
}

// CHECK-LABEL: @cycle
// CHECK: epilogue {
// CHECK-NEXT: ^bb0
// CHECK-NEXT: vlm.yield
func.func @cycle(%x: !row) -> !row {
  %w = vlm.weight "w" : !square
  %gain = vlm.weight "gain" : tensor<8xf32>
  %sum = vlm.matmul %x, %w : (!row, !square) -> !row
  %norm = vlm.rms_norm %sum, %gain {epsilon = 0.5 : f32} : (!row, tensor<8xf32>) -> !row
  %active = vlm.unary relu %norm : (!row) -> !row
  %y = vlm.binary add %sum, %active : (!row, !row) -> !row
  return %y : !row
}

// CHECK-LABEL: @operand_from_a_later_matmul
// CHECK: %[[UP:.*]] = vlm.fusion
// CHECK: vlm.matmul %{{.*}}, %1 :
// CHECK: vlm.matmul %{{.*}}, %0 :
// CHECK: vlm.binary mul %{{.*}}, %[[UP]]
// CHECK-NEXT: vlm.yield
func.func @operand_from_a_later_matmul(%x: !row) -> !row {
  %w1 = vlm.weight "w1" : !square
  %w2 = vlm.weight "w2" : !square
  %gate = vlm.matmul %x, %w1 : (!row, !square) -> !row
  %up = vlm.matmul %x, %w2 : (!row, !square) -> !row
  %y = vlm.binary mul %gate, %up : (!row, !row) -> !row
  return %y : !row
}

// CHECK-LABEL: @write_of_an_outer_value
// CHECK: vlm.kv_write key
// CHECK-NEXT: vlm.yield
// CHECK-NEXT: }
// CHECK-NEXT: vlm.kv_write value
func.func @write_of_an_outer_value(%x: !row, %cache: !cache, %slots: !ids) {
  %w = vlm.weight "w" : !square
  %sum = vlm.matmul %x, %w : (!row, !square) -> !row
  %c1 = vlm.kv_write key %cache, %sum, %slots {layer = 0} : (!cache, !row, !ids) -> !cache
  %c2 = vlm.kv_write value %c1, %x, %slots {layer = 0} : (!cache, !row, !ids) -> !cache
  return
}

// CHECK-LABEL: @cache_needed_between_writes
// CHECK: vlm.kv_write key
// CHECK-NEXT: vlm.yield
// CHECK-NEXT: }
// CHECK-NEXT: vlm.kv_write value
func.func @cache_needed_between_writes(%x: !row, %cache: !cache, %slots: !ids) -> !cache {
  %w = vlm.weight "w" : !square
  %sum = vlm.matmul %x, %w : (!row, !square) -> !row
  %c1 = vlm.kv_write key %cache, %sum, %slots {layer = 0} : (!cache, !row, !ids) -> !cache
  %c2 = vlm.kv_write value %c1, %sum, %slots {layer = 0} : (!cache, !row, !ids) -> !cache
  return %c1 : !cache
}

// CHECK-LABEL: @overlay
// CHECK: } epilogue {
// CHECK-NEXT: ^bb0
// CHECK-NEXT: vlm.binary add
// CHECK-NEXT: %[[Y:.*]] = vlm.overlay add
// CHECK-NEXT: vlm.yield %[[Y]] :
func.func @overlay(%x: !row, %pool: !square, %rows: !ids) -> !row {
  %w = vlm.weight "w" : !square
  %sum = vlm.matmul %x, %w : (!row, !square) -> !row
  %a = vlm.binary add %x, %sum : (!row, !row) -> !row
  %y = vlm.overlay add %a, %pool, %rows : (!row, !square, !ids) -> !row
  return %y : !row
}

// CHECK-LABEL: @source_of_an_overlay
// CHECK: } epilogue {
// CHECK-NEXT: ^bb0
// CHECK-NEXT: vlm.yield
// CHECK-NEXT: }
// CHECK-NEXT: vlm.overlay
func.func @source_of_an_overlay(%x: !row, %rows: !ids) -> !row {
  %w = vlm.weight "w" : !square
  %sum = vlm.matmul %x, %w : (!row, !square) -> !row
  %y = vlm.overlay add %sum, %sum, %rows : (!row, !row, !ids) -> !row
  return %y : !row
}

!fp8 = tensor<?x8xf8E4M3FN>
!fp8_cache = !vlm.kv_cache<1, 2, 4, 64, f8E4M3FN>

// CHECK-LABEL: @quantized_keys
// CHECK: epilogue {
// CHECK-NEXT: ^bb0
// CHECK-NEXT: vlm.rope
// CHECK-NEXT: vlm.quantize
// CHECK-NEXT: vlm.kv_write key
// CHECK-NEXT: vlm.yield
func.func @quantized_keys(%x: !row, %table: !head, %cache: !fp8_cache, %slots: !ids) -> !fp8_cache {
  %w = vlm.weight "w" : !square
  %scales = vlm.weight "scales" : tensor<2xf32>
  %sum = vlm.matmul %x, %w : (!row, !square) -> !row
  %keys = vlm.rope %sum, %table : (!row, !head) -> !row
  %q = vlm.quantize %keys, %scales : (!row, tensor<2xf32>) -> !fp8
  %y = vlm.kv_write key %cache, %q, %slots {layer = 0} : (!fp8_cache, !fp8, !ids) -> !fp8_cache
  return %y : !fp8_cache
}

// CHECK-LABEL: @routing_and_blending_stay_outside
// CHECK: epilogue {
// CHECK-NEXT: ^bb0
// CHECK-NEXT: vlm.yield
// CHECK-NEXT: }
// CHECK-NEXT: vlm.route
// CHECK-NEXT: vlm.blend_rows
func.func @routing_and_blending_stay_outside(%x: !row) -> !row {
  %w = vlm.weight "w" : !square
  %sum = vlm.matmul %x, %w : (!row, !square) -> !row
  %r:4 = vlm.route %sum {renormalize = true} : (!row) -> (!ids, !ids, tensor<?x4xi32>, !head)
  %y = vlm.blend_rows %sum, %r#2, %r#3 : (!row, tensor<?x4xi32>, !head) -> !row
  return %y : !row
}
