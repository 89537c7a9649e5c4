// RUN: vlm-opt %s --vlm-fuse-rowwise --split-input-file --verify-diagnostics \
// RUN:   | FileCheck %s --implicit-check-not=vlm.fusion --implicit-check-not=vlm.feed_tokens

#n = #vlm.rows<"n", 4>
!row = tensor<?x8xf32, #n>
!head = tensor<?x4xf32, #n>
!half = tensor<?x8xf16, #n>
!ids = tensor<?xi32, #n>
!whole = tensor<8xf32>
!each = tensor<4xf32>
!cache = !vlm.kv_cache<1, 1, 4, 64, f32>

// CHECK-LABEL: @norm_permute_and_cast
// CHECK-NEXT: vlm.weight "order"
// CHECK-NEXT: vlm.weight "gain"
// CHECK-NEXT: vlm.cast
// CHECK-NEXT: vlm.fusion -> tensor<?x8xf16, #vlm.rows<"n", 4>> epilogue {
// CHECK-NEXT: vlm.rms_norm
// CHECK-NEXT: vlm.permute_columns
// CHECK-NEXT: vlm.cast
// CHECK-NEXT: vlm.yield
func.func @norm_permute_and_cast(%x: !row) -> !half {
  %dead = vlm.weight "dead" : !whole
  %order = vlm.weight "order" : tensor<8xi32>
  %stored = vlm.weight "gain" : tensor<8xf16>
  %gain = vlm.cast %stored : (tensor<8xf16>) -> !whole
  %a = vlm.rms_norm %x, %gain {epsilon = 0.5 : f32} : (!row, !whole) -> !row
  %b = vlm.permute_columns %a, %order : (!row, tensor<8xi32>) -> !row
  %y = vlm.cast %b : (!row) -> !half
  return %y : !half
}

// CHECK-LABEL: @query_and_key_norms
// CHECK: vlm.fusion
// CHECK: %[[CACHE:.*]] = vlm.kv_write value
// CHECK: %[[Q:.*]] = vlm.cast
// CHECK-NEXT: vlm.yield %[[CACHE]], %[[Q]] :
func.func @query_and_key_norms(%q: !row, %k: !head, %v: !head, %table: !head, %cache: !cache, %slots: !ids) -> !half {
  %gain = vlm.weight "gain" : !each
  %q1 = vlm.rms_norm %q, %gain {epsilon = 0.5 : f32} : (!row, !each) -> !row
  %k1 = vlm.rms_norm %k, %gain {epsilon = 0.5 : f32} : (!head, !each) -> !head
  %k2 = vlm.rope %k1, %table : (!head, !head) -> !head
  %c1 = vlm.kv_write key %cache, %k2, %slots {layer = 0} : (!cache, !head, !ids) -> !cache
  %v1 = vlm.rms_norm %v, %gain {epsilon = 0.5 : f32} : (!head, !each) -> !head
  %c2 = vlm.kv_write value %c1, %v1, %slots {layer = 0} : (!cache, !head, !ids) -> !cache
  %q2 = vlm.rope %q1, %table : (!row, !head) -> !row
  %y = vlm.cast %q2 : (!row) -> !half
  return %y : !half
}

!other = tensor<?x8xf32, #vlm.rows<"m", 4>>

// CHECK-LABEL: @two_row_symbols
// CHECK-COUNT-2: vlm.fusion
func.func @two_row_symbols(%x: !row, %z: !other) -> (!row, !other) {
  %a = vlm.unary relu %x : (!row) -> !row
  %b = vlm.unary relu %z : (!other) -> !other
  return %a, %b : !row, !other
}

// CHECK-LABEL: @two_sizes
// CHECK-COUNT-2: vlm.fusion
func.func @two_sizes(%x: !row, %table: !head) -> !row {
  %gain = vlm.weight "gain" : !whole
  %a = vlm.rms_norm %x, %gain {epsilon = 0.5 : f32} : (!row, !whole) -> !row
  %y = vlm.rope %a, %table : (!row, !head) -> !row
  return %y : !row
}

// CHECK-LABEL: @norm_after_norm
// CHECK: vlm.fusion
// CHECK: vlm.unary relu
// CHECK: vlm.fusion
func.func @norm_after_norm(%x: !row) -> !row {
  %gain = vlm.weight "gain" : !whole
  %a = vlm.rms_norm %x, %gain {epsilon = 0.5 : f32} : (!row, !whole) -> !row
  %b = vlm.unary relu %a : (!row) -> !row
  %y = vlm.rms_norm %b, %gain {epsilon = 0.5 : f32} : (!row, !whole) -> !row
  return %y : !row
}

// CHECK-LABEL: @norm_after_rope
// CHECK-COUNT-2: vlm.fusion
func.func @norm_after_rope(%x: !row, %table: !head) -> !row {
  %gain = vlm.weight "gain" : !each
  %a = vlm.rope %x, %table : (!row, !head) -> !row
  %y = vlm.rms_norm %a, %gain {epsilon = 0.5 : f32} : (!row, !each) -> !row
  return %y : !row
}

// CHECK-LABEL: @sum_of_two_norms
// CHECK: vlm.fusion
// CHECK-COUNT-2: vlm.rms_norm
// CHECK: vlm.fusion
// CHECK-NEXT: vlm.binary add
func.func @sum_of_two_norms(%x: !row, %z: !row) -> !row {
  %gain = vlm.weight "gain" : !whole
  %a = vlm.rms_norm %x, %gain {epsilon = 0.5 : f32} : (!row, !whole) -> !row
  %b = vlm.rms_norm %z, %gain {epsilon = 0.5 : f32} : (!row, !whole) -> !row
  %y = vlm.binary add %a, %b : (!row, !row) -> !row
  return %y : !row
}

// CHECK-LABEL: @slice_before_norm
// CHECK: vlm.fusion
func.func @slice_before_norm(%x: !row) -> !head {
  %gain = vlm.weight "gain" : !each
  %a = vlm.slice %x {offset = 4} : (!row) -> !head
  %y = vlm.rms_norm %a, %gain {epsilon = 0.5 : f32} : (!head, !each) -> !head
  return %y : !head
}

// CHECK-LABEL: @slice_after_norm
// CHECK-COUNT-2: vlm.fusion
func.func @slice_after_norm(%x: !row) -> !head {
  %gain = vlm.weight "gain" : !each
  %a = vlm.rms_norm %x, %gain {epsilon = 0.5 : f32} : (!row, !each) -> !row
  %y = vlm.slice %a {offset = 4} : (!row) -> !head
  return %y : !head
}

// CHECK-LABEL: @slice_after_rope
// CHECK-COUNT-2: vlm.fusion
func.func @slice_after_rope(%x: !row, %table: !head) -> !head {
  %a = vlm.rope %x, %table : (!row, !head) -> !row
  %b = vlm.unary relu %a : (!row) -> !row
  %y = vlm.slice %b {offset = 4} : (!row) -> !head
  return %y : !head
}

// CHECK-LABEL: @permute_with_rope
// CHECK-COUNT-2: vlm.fusion
func.func @permute_with_rope(%x: !row, %table: !head) -> !row {
  %order = vlm.weight "order" : tensor<8xi32>
  %a = vlm.permute_columns %x, %order : (!row, tensor<8xi32>) -> !row
  %y = vlm.rope %a, %table : (!row, !head) -> !row
  return %y : !row
}

// CHECK-LABEL: @permute_with_norm_by_head
// CHECK-COUNT-2: vlm.fusion
func.func @permute_with_norm_by_head(%x: !row) -> !row {
  %gain = vlm.weight "gain" : !each
  %order = vlm.weight "order" : tensor<8xi32>
  %a = vlm.rms_norm %x, %gain {epsilon = 0.5 : f32} : (!row, !each) -> !row
  %y = vlm.permute_columns %a, %order : (!row, tensor<8xi32>) -> !row
  return %y : !row
}

// CHECK-LABEL: @computed_rope_table
// CHECK-COUNT-2: vlm.fusion
func.func @computed_rope_table(%x: !row, %z: !head) -> !row {
  %table = vlm.unary neg %z : (!head) -> !head
  %y = vlm.rope %x, %table : (!row, !head) -> !row
  return %y : !row
}

// CHECK-LABEL: @rope_table_is_alone
// CHECK: vlm.fusion
// CHECK-NEXT: vlm.rope_table
// CHECK-NEXT: vlm.yield
// CHECK: vlm.fusion
// CHECK-NEXT: vlm.unary relu
// CHECK-NEXT: vlm.binary add
func.func @rope_table_is_alone(%x: !head, %positions: tensor<?x3xi32, #n>) -> !head {
  %frequencies = vlm.constant dense<1.0> : tensor<2xf32>
  %axes = vlm.constant dense<0> : tensor<2xi32>
  %a = vlm.unary relu %x : (!head) -> !head
  %table = vlm.rope_table %positions, %frequencies, %axes {scale = 1.0 : f32}
      : (tensor<?x3xi32, #n>, tensor<2xf32>, tensor<2xi32>) -> !head
  %y = vlm.binary add %a, %table : (!head, !head) -> !head
  return %y : !head
}

// The second gather needs the first in memory, and each gets the fed tokens.
// CHECK-LABEL: @gather_of_gather
// CHECK-NEXT: %[[FIRST:.*]] = vlm.fusion
// CHECK-NEXT: %[[FED:.*]] = vlm.feed_tokens
// CHECK-NEXT: %[[ROWS:.*]] = vlm.gather %arg0, %[[FED]]
// CHECK-NEXT: vlm.yield %[[ROWS]] :
// CHECK: vlm.fusion
// CHECK-NEXT: %[[FED:.*]] = vlm.feed_tokens
// CHECK-NEXT: vlm.gather %[[FIRST]], %[[FED]]
func.func @gather_of_gather(%x: !row, %ids: !ids, %samples: tensor<4x42xi32>) -> !row {
  %fed = vlm.feed_tokens %ids, %samples : (!ids, tensor<4x42xi32>) -> !ids
  %a = vlm.gather %x, %fed : (!row, !ids) -> !row
  %y = vlm.gather %a, %fed : (!row, !ids) -> !row
  return %y : !row
}

// The add reads the relu directly, and also through an op that cannot join it.
// CHECK-LABEL: @cycle
// CHECK: vlm.fusion
// CHECK-NEXT: vlm.unary relu
// CHECK: vlm.fusion
// CHECK-NEXT: vlm.gather
// CHECK-NEXT: vlm.binary add
func.func @cycle(%x: !row, %ids: !ids) -> !row {
  %a = vlm.unary relu %x : (!row) -> !row
  %b = vlm.gather %a, %ids : (!row, !ids) -> !row
  %y = vlm.binary add %a, %b : (!row, !row) -> !row
  return %y : !row
}

// CHECK-LABEL: @blend_overlay_and_layer_norm
// CHECK: vlm.fusion
// CHECK-NEXT: vlm.blend_rows
// CHECK-NEXT: vlm.overlay
// CHECK-NEXT: vlm.layer_norm
// CHECK-NEXT: vlm.binary add
func.func @blend_overlay_and_layer_norm(%x: !row, %ids: !ids, %picks: tensor<?x4xi32, #n>, %f: !head) -> !row {
  %table = vlm.weight "table" : tensor<9x8xf16>
  %gain = vlm.weight "gain" : !whole
  %a = vlm.blend_rows %table, %picks, %f : (tensor<9x8xf16>, tensor<?x4xi32, #n>, !head) -> !row
  %b = vlm.overlay replace %a, %x, %ids : (!row, !row, !ids) -> !row
  %c = vlm.layer_norm %b, %gain {epsilon = 0.5 : f32} : (!row, !whole) -> !row
  %y = vlm.binary add %c, %gain : (!row, !whole) -> !row
  return %y : !row
}

// CHECK-LABEL: @two_kinds_of_norm
// CHECK-COUNT-2: vlm.fusion
func.func @two_kinds_of_norm(%x: !row) -> (!row, !row) {
  %gain = vlm.weight "gain" : !whole
  %a = vlm.layer_norm %x, %gain {epsilon = 0.5 : f32} : (!row, !whole) -> !row
  %b = vlm.rms_norm %x, %gain {epsilon = 0.5 : f32} : (!row, !whole) -> !row
  return %a, %b : !row, !row
}

// CHECK-LABEL: @layer_norm_after_layer_norm
// CHECK-COUNT-2: vlm.fusion
func.func @layer_norm_after_layer_norm(%x: !row) -> !row {
  %gain = vlm.weight "gain" : !whole
  %a = vlm.layer_norm %x, %gain {epsilon = 0.5 : f32} : (!row, !whole) -> !row
  %y = vlm.layer_norm %a, %gain {epsilon = 0.5 : f32} : (!row, !whole) -> !row
  return %y : !row
}

// CHECK-LABEL: @computed_overlay_source
// CHECK-COUNT-2: vlm.fusion
func.func @computed_overlay_source(%x: !row, %ids: !ids) -> !row {
  %a = vlm.unary relu %x : (!row) -> !row
  %y = vlm.overlay add %x, %a, %ids : (!row, !row, !ids) -> !row
  return %y : !row
}

// CHECK-LABEL: @computed_blend_weights
// CHECK-COUNT-2: vlm.fusion
func.func @computed_blend_weights(%picks: tensor<?x4xi32, #n>, %f: !head) -> !row {
  %table = vlm.weight "table" : tensor<9x8xf16>
  %a = vlm.unary relu %f : (!head) -> !head
  %y = vlm.blend_rows %table, %picks, %a : (tensor<9x8xf16>, tensor<?x4xi32, #n>, !head) -> !row
  return %y : !row
}

// CHECK-LABEL: @joined_rows_pass_through_memory
// CHECK: %[[A:.*]] = vlm.fusion
// CHECK: vlm.join_rows %[[A]]
// CHECK-NEXT: vlm.fusion
func.func @joined_rows_pass_through_memory(%x: !head) -> !other {
  %a = vlm.unary relu %x : (!head) -> !head
  %b = vlm.join_rows %a : (!head) -> !other
  %y = vlm.unary neg %b : (!other) -> !other
  return %y : !other
}

// CHECK-LABEL: @sample_stays
// CHECK-NEXT: vlm.sample
func.func @sample_stays(%x: !row, %settings: tensor<?x10xi32>, %adjustments: tensor<?x3xi32>, %m: tensor<?x1xi32>) -> tensor<?x42xi32> {
  %y = vlm.sample %x, %settings, %adjustments, %m : (!row, tensor<?x10xi32>, tensor<?x3xi32>, tensor<?x1xi32>) -> tensor<?x42xi32>
  return %y : tensor<?x42xi32>
}

#choices = #vlm.rows<"n" * 2, 8>
!chosen = tensor<?x8xf32, #choices>
!chosen_fp8 = tensor<?x8xf8E4M3FN, #choices>
!choices = tensor<?xi32, #choices>

// CHECK-LABEL: @choices_fuse_apart_from_their_tokens
// CHECK-NEXT: vlm.weight
// CHECK-NEXT: vlm.route
// CHECK-NEXT: vlm.fusion
// CHECK-NEXT: vlm.gather
// CHECK-NEXT: vlm.quantize
// CHECK-NEXT: vlm.yield
// CHECK: vlm.fusion
// CHECK-NEXT: vlm.unary relu
// CHECK-NEXT: vlm.yield
func.func @choices_fuse_apart_from_their_tokens(%x: !row) -> (!chosen_fp8, !row) {
  %scales = vlm.weight "scales" : !whole
  %r:4 = vlm.route %x {renormalize = true} : (!row) -> (!choices, !choices, tensor<?x2xi32, #n>, tensor<?x2xf32, #n>)
  %a = vlm.gather %x, %r#0 : (!row, !choices) -> !chosen
  %b = vlm.quantize %a, %scales, %r#1 : (!chosen, !whole, !choices) -> !chosen_fp8
  %c = vlm.unary relu %x : (!row) -> !row
  return %b, %c : !chosen_fp8, !row
}

// CHECK-LABEL: @a_blended_table_stays_in_memory
// CHECK-NEXT: vlm.fusion
// CHECK-NEXT: vlm.unary relu
// CHECK-NEXT: vlm.yield
// CHECK: vlm.fusion
// CHECK-NEXT: vlm.blend_rows
func.func @a_blended_table_stays_in_memory(%x: !row, %i: tensor<?x4xi32, #n>, %f: !head) -> !row {
  %a = vlm.unary relu %x : (!row) -> !row
  %y = vlm.blend_rows %a, %i, %f : (!row, tensor<?x4xi32, #n>, !head) -> !row
  return %y : !row
}

// -----

func.func @fed_tokens_returned(%ids: tensor<?xi32>, %samples: tensor<4x42xi32>) -> tensor<?xi32> {
  // expected-error @+1 {{can only be used as the indices of a vlm.gather}}
  %fed = vlm.feed_tokens %ids, %samples : (tensor<?xi32>, tensor<4x42xi32>) -> tensor<?xi32>
  return %fed : tensor<?xi32>
}

// -----

func.func @bare_matmul(%x: tensor<?x8xf32>) -> tensor<?x8xf32> {
  %w = vlm.weight "w" : tensor<8x8xf32>
  // expected-error @+1 {{is not row-wise; run vlm-fuse-dequantize and vlm-fuse-attention first}}
  %y = vlm.matmul %x, %w : (tensor<?x8xf32>, tensor<8x8xf32>) -> tensor<?x8xf32>
  return %y : tensor<?x8xf32>
}
