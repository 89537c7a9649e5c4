// A vision tower of one block through all tensor passes, flattened as in pipeline.mlir.
// RUN: vlm-opt %s --vlm-pipeline='dtype=bf16 patches=32 prologue-rows=2 prologue-elements=64' \
// RUN:   | grep -oE '@[a-z_0-9]+|= vlm[.][a-z_]+|anchor|epilogue|yield' | tr '\n' ' ' \
// RUN:   | sed -E 's/= vlm[.]//g; s/(weight|constant|concat|pad) //g; s/(fusion|@)/\n\1/g' \
// RUN:   | FileCheck %s --match-full-lines

// CHECK-LABEL: @vision_32
// CHECK-NEXT: fusion epilogue rope_table yield
// CHECK-NEXT: fusion epilogue cast binary binary cast blend_rows yield
// CHECK-NEXT: fusion yield anchor matmul yield epilogue binary yield

// Seven fusions a block.
// CHECK-NEXT: fusion epilogue layer_norm binary cast yield kv_scratch
// CHECK-NEXT: fusion yield anchor matmul yield epilogue binary slice slice slice rope rope kv_write kv_write cast yield
// CHECK-NEXT: fusion yield anchor span_attention yield epilogue cast yield
// CHECK-NEXT: fusion yield anchor matmul yield epilogue binary binary yield
// CHECK-NEXT: fusion epilogue rms_norm cast yield
// CHECK-NEXT: fusion yield anchor matmul yield epilogue slice slice binary unary binary binary cast yield
// CHECK-NEXT: fusion yield anchor matmul yield epilogue binary binary yield

// CHECK-NEXT: fusion epilogue layer_norm binary cast yield join_rows
// CHECK-NEXT: fusion yield anchor matmul yield epilogue unary yield
// CHECK-NEXT: @vision_64

#patches = #vlm.rows<"num_patches">
!pixels = tensor<?x32xui8, #patches>
!positions = tensor<?x3xi32, #patches>
!slots = tensor<?xi32, #patches>
!spans = tensor<?x2xi32, #patches>
!picks = tensor<?x4xi32, #patches>
!factors = tensor<?x4xf32, #patches>
!joined = tensor<?x128xf32, #vlm.rows<"num_visual_tokens">>
!cache = !vlm.kv_cache<1, 2, 16, 64, f32>
!row = tensor<?x32xf32>
!three = tensor<?x96xf32>
!hidden = tensor<?x60xf32>
!table = tensor<?x16xf32>
!vector = tensor<32xbf16>
!w = tensor<32x32xbf16>

func.func @vision(%pixels: !pixels {vlm.input = "pixels"}, %positions: !positions {vlm.input = "patch_positions"},
                  %slots: !slots {vlm.input = "patch_slots"}, %spans: !spans {vlm.input = "image_spans"},
                  %picks: !picks {vlm.input = "table_rows"}, %factors: !factors {vlm.input = "table_weights"})
    -> (!row {vlm.output = "visual_0"}) attributes {vlm.limits = {num_patches = 64, num_visual_tokens = 16}} {
  %vector = vlm.weight "vector" : !vector
  %w = vlm.weight "w" : !w
  %w_qkv = vlm.weight "w_qkv" : tensor<96x32xbf16>
  %b_qkv = vlm.weight "b_qkv" : tensor<96xbf16>
  %w_up = vlm.weight "w_up" : tensor<60x32xbf16>
  %b_up = vlm.weight "b_up" : tensor<60xbf16>
  %w_down = vlm.weight "w_down" : tensor<32x60xbf16>
  %w_merge = vlm.weight "w_merge" : tensor<32x128xbf16>
  %frequencies = vlm.constant dense<1.0> : tensor<8xf32>
  %axes = vlm.constant dense<1> : tensor<8xi32>

  %table = vlm.rope_table %positions, %frequencies, %axes {scale = 1.0 : f32}
      : (!positions, tensor<8xf32>, tensor<8xi32>) -> !table
  %floats = vlm.cast %pixels : (!pixels) -> !row
  %scaled = vlm.binary mul %floats, %vector : (!row, !vector) -> !row
  %centred = vlm.binary add %scaled, %vector : (!row, !vector) -> !row
  %embedded = vlm.matmul %centred, %w : (!row, !w) -> !row
  %place = vlm.blend_rows %w, %picks, %factors : (!w, !picks, !factors) -> !row
  %x0 = vlm.binary add %embedded, %place : (!row, !row) -> !row

  %normed = vlm.layer_norm %x0, %vector {epsilon = 1.0e-6 : f32} : (!row, !vector) -> !row
  %n = vlm.binary add %normed, %vector : (!row, !vector) -> !row
  %product = vlm.matmul %n, %w_qkv : (!row, tensor<96x32xbf16>) -> !three
  %qkv = vlm.binary add %product, %b_qkv : (!three, tensor<96xbf16>) -> !three
  %q = vlm.slice %qkv {offset = 0} : (!three) -> !row
  %k = vlm.slice %qkv {offset = 32} : (!three) -> !row
  %v = vlm.slice %qkv {offset = 64} : (!three) -> !row
  %queries = vlm.rope %q, %table : (!row, !table) -> !row
  %keys = vlm.rope %k, %table : (!row, !table) -> !row
  %empty = vlm.kv_scratch %slots : (!slots) -> !cache
  %half = vlm.kv_write key %empty, %keys, %slots {layer = 0} : (!cache, !row, !slots) -> !cache
  %cache = vlm.kv_write value %half, %v, %slots {layer = 0} : (!cache, !row, !slots) -> !cache
  %mix = vlm.span_attention %queries, %cache, %spans {longest = 0, scale = 0.25 : f32} : (!row, !cache, !spans) -> !row
  %o = vlm.matmul %mix, %w : (!row, !w) -> !row
  %o_biased = vlm.binary add %o, %vector : (!row, !vector) -> !row
  %h = vlm.binary add %x0, %o_biased : (!row, !row) -> !row
  %m = vlm.rms_norm %h, %vector {epsilon = 1.0e-6 : f32} : (!row, !vector) -> !row
  %gate = vlm.matmul %m, %w_up : (!row, tensor<60x32xbf16>) -> !hidden
  %gate_biased = vlm.binary add %gate, %b_up : (!hidden, tensor<60xbf16>) -> !hidden
  %active = vlm.unary silu %gate_biased : (!hidden) -> !hidden
  %up = vlm.matmul %m, %w_up : (!row, tensor<60x32xbf16>) -> !hidden
  %up_biased = vlm.binary add %up, %b_up : (!hidden, tensor<60xbf16>) -> !hidden
  %inner = vlm.binary mul %active, %up_biased : (!hidden, !hidden) -> !hidden
  %down = vlm.matmul %inner, %w_down : (!hidden, tensor<32x60xbf16>) -> !row
  %down_biased = vlm.binary add %down, %vector : (!row, !vector) -> !row
  %x1 = vlm.binary add %h, %down_biased : (!row, !row) -> !row

  %last = vlm.layer_norm %x1, %vector {epsilon = 1.0e-6 : f32} : (!row, !vector) -> !row
  %last_biased = vlm.binary add %last, %vector : (!row, !vector) -> !row
  %joined = vlm.join_rows %last_biased : (!row) -> !joined
  %merged = vlm.matmul %joined, %w_merge : (!joined, tensor<32x128xbf16>) -> !row
  %y = vlm.unary gelu %merged : (!row) -> !row
  return %y : !row
}
