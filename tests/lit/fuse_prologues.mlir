// RUN: vlm-opt %s --vlm-fuse-dequantize --vlm-fuse-prologues='rows=4 elements=32' | FileCheck %s

!row = tensor<?x8xf32, #vlm.rows<"n", 4>>
!half = tensor<?x8xf16, #vlm.rows<"n", 4>>
!ids = tensor<?xi32, #vlm.rows<"n", 4>>
!w = tensor<8x8xf16>

// CHECK-LABEL: @whole_chain
// CHECK: %[[GAIN:.*]] = vlm.cast {{.*}} -> tensor<8xf32>
// CHECK-NEXT: prologue {
// CHECK-NEXT: %[[FED:.*]] = vlm.feed_tokens
// CHECK-NEXT: vlm.gather %arg0, %[[FED]]
// CHECK-NEXT: vlm.unary sigmoid
// CHECK-NEXT: vlm.binary mul
// CHECK-NEXT: vlm.rms_norm %{{.*}}, %[[GAIN]]
// CHECK-NEXT: vlm.permute_columns
// CHECK-NEXT: %[[INPUT:.*]] = vlm.cast
// CHECK-NEXT: vlm.yield %[[INPUT]]
func.func @whole_chain(%x: !row, %ids: !ids, %samples: tensor<4x42xi32>) -> !row {
  %w = vlm.weight "w" : !w
  %order = vlm.weight "order" : tensor<8xi32>
  %stored = vlm.weight "gain" : tensor<8xf16>
  %gain = vlm.cast %stored : (tensor<8xf16>) -> tensor<8xf32>
  %fed = vlm.feed_tokens %ids, %samples : (!ids, tensor<4x42xi32>) -> !ids
  %a = vlm.gather %x, %fed : (!row, !ids) -> !row
  %b = vlm.unary sigmoid %a : (!row) -> !row
  %c = vlm.binary mul %b, %a : (!row, !row) -> !row
  %d = vlm.rms_norm %c, %gain {epsilon = 0.5 : f32} : (!row, tensor<8xf32>) -> !row
  %e = vlm.permute_columns %d, %order : (!row, tensor<8xi32>) -> !row
  %f = vlm.cast %e : (!row) -> !half
  %y = vlm.matmul %f, %w : (!half, !w) -> !row
  return %y : !row
}

!long = tensor<?x2xf32, #vlm.rows<"n", 5>>

// CHECK-LABEL: @too_many_rows
// CHECK: prologue {
// CHECK-NEXT: vlm.yield
func.func @too_many_rows(%x: !long) -> !long {
  %w = vlm.weight "w" : tensor<2x2xf32>
  %a = vlm.unary relu %x : (!long) -> !long
  %y = vlm.matmul %a, %w : (!long, tensor<2x2xf32>) -> !long
  return %y : !long
}

!wide = tensor<?x9xf32, #vlm.rows<"n", 4>>

// CHECK-LABEL: @too_many_elements
// CHECK: prologue {
// CHECK-NEXT: vlm.yield
func.func @too_many_elements(%x: !wide) -> !row {
  %w = vlm.weight "w" : tensor<8x9xf32>
  %a = vlm.unary relu %x : (!wide) -> !wide
  %y = vlm.matmul %a, %w : (!wide, tensor<8x9xf32>) -> !row
  return %y : !row
}

// CHECK-LABEL: @other_user
// CHECK: vlm.unary relu
// CHECK-NEXT: prologue {
// CHECK-NEXT: vlm.cast
func.func @other_user(%x: !row) -> (!row, !row) {
  %w = vlm.weight "w" : !w
  %a = vlm.unary relu %x : (!row) -> !row
  %b = vlm.cast %a : (!row) -> !half
  %y = vlm.matmul %b, %w : (!half, !w) -> !row
  return %a, %y : !row, !row
}

// CHECK-LABEL: @second_norm
// CHECK: vlm.rms_norm
// CHECK-NEXT: prologue {
// CHECK-NEXT: vlm.rms_norm
func.func @second_norm(%x: !row) -> !row {
  %w = vlm.weight "w" : !w
  %gain = vlm.weight "gain" : tensor<8xf32>
  %a = vlm.rms_norm %x, %gain {epsilon = 0.5 : f32} : (!row, tensor<8xf32>) -> !row
  %b = vlm.rms_norm %a, %gain {epsilon = 0.5 : f32} : (!row, tensor<8xf32>) -> !row
  %y = vlm.matmul %b, %w : (!row, !w) -> !row
  return %y : !row
}

// CHECK-LABEL: @norm_by_head
// CHECK: prologue {
// CHECK-NEXT: vlm.yield
func.func @norm_by_head(%x: !row) -> !row {
  %w = vlm.weight "w" : !w
  %gain = vlm.weight "gain" : tensor<4xf32>
  %a = vlm.rms_norm %x, %gain {epsilon = 0.5 : f32} : (!row, tensor<4xf32>) -> !row
  %y = vlm.matmul %a, %w : (!row, !w) -> !row
  return %y : !row
}

// CHECK-LABEL: @source_of_a_gather
// CHECK: vlm.unary relu
// CHECK-NEXT: prologue {
// CHECK-NEXT: vlm.gather
func.func @source_of_a_gather(%x: !row, %ids: !ids) -> !row {
  %w = vlm.weight "w" : !w
  %a = vlm.unary relu %x : (!row) -> !row
  %b = vlm.gather %a, %ids : (!row, !ids) -> !row
  %y = vlm.matmul %b, %w : (!row, !w) -> !row
  return %y : !row
}

// CHECK-LABEL: @rope
// CHECK: prologue {
// CHECK-NEXT: vlm.yield
func.func @rope(%x: !row) -> !row {
  %w = vlm.weight "w" : !w
  %a = vlm.rope %x, %x : (!row, !row) -> !row
  %y = vlm.matmul %a, %w : (!row, !w) -> !row
  return %y : !row
}

// CHECK-LABEL: @overlay_but_not_its_source
// CHECK: vlm.unary relu
// CHECK-NEXT: prologue {
// CHECK-NEXT: vlm.unary neg
// CHECK-NEXT: vlm.overlay
func.func @overlay_but_not_its_source(%x: !row, %ids: !ids) -> !row {
  %w = vlm.weight "w" : !w
  %source = vlm.unary relu %x : (!row) -> !row
  %a = vlm.unary neg %x : (!row) -> !row
  %b = vlm.overlay replace %a, %source, %ids : (!row, !row, !ids) -> !row
  %y = vlm.matmul %b, %w : (!row, !w) -> !row
  return %y : !row
}

// CHECK-LABEL: @layer_norm
// CHECK: prologue {
// CHECK-NEXT: vlm.yield
func.func @layer_norm(%x: !row) -> !row {
  %w = vlm.weight "w" : !w
  %gain = vlm.weight "gain" : tensor<8xf32>
  %a = vlm.layer_norm %x, %gain {epsilon = 0.5 : f32} : (!row, tensor<8xf32>) -> !row
  %y = vlm.matmul %a, %w : (!row, !w) -> !row
  return %y : !row
}

#choices = #vlm.rows<"n" * 2, 8>
!chosen = tensor<?x8xf32, #choices>
!chosen_fp8 = tensor<?x8xf8E4M3FN, #choices>
!choices = tensor<?xi32, #choices>

// CHECK-LABEL: @tokens_count_and_not_their_choices
// CHECK: prologue {
// CHECK-NEXT: vlm.gather
// CHECK-NEXT: vlm.quantize
// CHECK-NEXT: vlm.yield
func.func @tokens_count_and_not_their_choices(%x: !row, %tokens: !choices, %experts: !choices) -> !chosen {
  %scales = vlm.weight "scales" : tensor<3xf32>
  %wq = vlm.weight "wq" : tensor<24x8xf8E4M3FN>
  %ws = vlm.weight "ws" : tensor<24x1xf32>
  %w = vlm.dequantize %wq, %ws {group_size = 8} : (tensor<24x8xf8E4M3FN>, tensor<24x1xf32>) -> tensor<24x8xf32>
  %a = vlm.gather %x, %tokens : (!row, !choices) -> !chosen
  %b = vlm.quantize %a, %scales, %experts : (!chosen, tensor<3xf32>, !choices) -> !chosen_fp8
  %y = vlm.matmul %b, %w, %experts : (!chosen_fp8, tensor<24x8xf32>, !choices) -> !chosen
  return %y : !chosen
}

// CHECK-LABEL: @a_rounded_input_of_any_size
// CHECK: prologue {
// CHECK-NEXT: vlm.unary relu
// CHECK-NEXT: vlm.yield
func.func @a_rounded_input_of_any_size(%x: !long) -> !long {
  %wq = vlm.weight "wq" : tensor<2x2xf8E4M3FN>
  %ws = vlm.weight "ws" : tensor<2x1xf32>
  %w = vlm.dequantize %wq, %ws {group_size = 2} : (tensor<2x2xf8E4M3FN>, tensor<2x1xf32>) -> tensor<2x2xf32>
  %a = vlm.unary relu %x : (!long) -> !long
  %b = vlm.round_to_fp8 %a {group_size = 2} : (!long) -> !long
  %y = vlm.matmul %b, %w : (!long, tensor<2x2xf32>) -> !long
  return %y : !long
}

!long_fp8 = tensor<?x2xf8E4M3FN, #vlm.rows<"n", 5>>

// CHECK-LABEL: @a_quantized_input_of_too_many_rows
// CHECK: prologue {
// CHECK-NEXT: vlm.yield
func.func @a_quantized_input_of_too_many_rows(%x: !long) -> !long {
  %scale = vlm.weight "scale" : tensor<1xf32>
  %wq = vlm.weight "wq" : tensor<2x2xf8E4M3FN>
  %ws = vlm.weight "ws" : tensor<2x1xf32>
  %w = vlm.dequantize %wq, %ws {group_size = 2} : (tensor<2x2xf8E4M3FN>, tensor<2x1xf32>) -> tensor<2x2xf32>
  %a = vlm.quantize %x, %scale : (!long, tensor<1xf32>) -> !long_fp8
  %y = vlm.matmul %a, %w : (!long_fp8, tensor<2x2xf32>) -> !long
  return %y : !long
}

!terms = tensor<?x2xi32, #vlm.rows<"n", 4>>
!factors = tensor<?x2xf32, #vlm.rows<"n", 4>>

// CHECK-LABEL: @a_blended_table_stays_in_memory
// CHECK: vlm.unary relu
// CHECK-NEXT: prologue {
// CHECK-NEXT: vlm.blend_rows
// CHECK-NEXT: vlm.yield
func.func @a_blended_table_stays_in_memory(%x: !chosen, %i: !terms, %f: !factors) -> !row {
  %w = vlm.weight "w" : !w
  %a = vlm.unary relu %x : (!chosen) -> !chosen
  %b = vlm.blend_rows %a, %i, %f : (!chosen, !terms, !factors) -> !row
  %y = vlm.matmul %b, %w : (!row, !w) -> !row
  return %y : !row
}
