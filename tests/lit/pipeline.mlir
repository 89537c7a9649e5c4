// A two-layer decoder through all tensor passes. Each fusion is flattened to a line of op names for the checks.
// DEFINE: %{options} = dtype=bf16 decode=1 prologue-rows=2 prologue-elements=64
// RUN: vlm-opt %s --vlm-pipeline='%{options}' \
// RUN:   | grep -oE '@[a-z_0-9]+|= vlm[.][a-z_]+|anchor|epilogue|yield' | tr '\n' ' ' \
// RUN:   | sed -E 's/= vlm[.]//g; s/(weight|constant|concat) //g; s/(fusion|@)/\n\1/g' \
// RUN:   | FileCheck %s --match-full-lines
// RUN: vlm-opt %s --vlm-pipeline='%{options} inline-fusions' \
// RUN:   | FileCheck %s --check-prefix=INLINE --implicit-check-not=vlm.fusion

// Five fusions a layer. The overlays of a vision model add none.
// CHECK-LABEL: @forward_decode_1
// CHECK-NEXT: fusion epilogue feed_tokens gather overlay yield
// CHECK-NEXT: fusion epilogue rope_table yield
// CHECK-NEXT: fusion rms_norm cast yield anchor dequantize matmul yield epilogue slice slice slice rope kv_write kv_write rope cast yield
// CHECK-NEXT: fusion yield anchor attention yield epilogue cast yield
// CHECK-NEXT: fusion yield anchor dequantize matmul yield epilogue binary yield
// CHECK-NEXT: fusion rms_norm cast yield anchor dequantize matmul yield epilogue slice slice unary binary cast yield
// CHECK-NEXT: fusion yield anchor dequantize matmul yield epilogue binary overlay yield
// CHECK-NEXT: fusion rms_norm cast yield anchor dequantize matmul yield epilogue slice slice slice rope kv_write kv_write rope cast yield
// CHECK-NEXT: fusion yield anchor attention yield epilogue cast yield
// CHECK-NEXT: fusion yield anchor dequantize matmul yield epilogue binary yield
// CHECK-NEXT: fusion rms_norm cast yield anchor dequantize matmul yield epilogue slice slice unary binary cast yield
// CHECK-NEXT: fusion yield anchor dequantize matmul yield epilogue binary yield
// CHECK-NEXT: @forward_decode_2

// The same epilogues, with the norms on their own.
// CHECK-LABEL: @forward_prefill_16
// CHECK-NEXT: fusion epilogue rope_table yield
// CHECK-NEXT: fusion epilogue feed_tokens gather overlay rms_norm cast yield
// CHECK-NEXT: fusion yield anchor dequantize matmul yield epilogue slice slice slice rope kv_write kv_write rope cast yield
// CHECK-NEXT: fusion yield anchor attention yield epilogue cast yield
// CHECK-NEXT: fusion yield anchor dequantize matmul yield epilogue binary yield
// CHECK-NEXT: fusion epilogue rms_norm cast yield
// CHECK-NEXT: fusion yield anchor dequantize matmul yield epilogue slice slice unary binary cast yield
// CHECK-NEXT: fusion yield anchor dequantize matmul yield epilogue binary overlay yield

// INLINE: @forward_decode_1({{.*}}#vlm.rows<"num_tokens", 1>
// INLINE: %[[W:.*]] = vlm.dequantize
// INLINE-NEXT: vlm.matmul %{{.*}}, %[[W]] : (tensor<?x32xbf16, #vlm.rows<"num_tokens", 1>>, tensor<96x32xf32>)

!ids = tensor<?xi32, #vlm.rows<"num_tokens">>
!positions = tensor<?x3xi32, #vlm.rows<"num_tokens">>
!sequences = tensor<?x4xi32, #vlm.rows<"num_sequences">>
!pages = tensor<?xi32, #vlm.rows<"num_pages">>
!samples = tensor<2x42xi32>
!pool = tensor<16x32xf32>
!cache = !vlm.kv_cache<2, 2, 16, 64, f32>
!row = tensor<?x32xf32>
!table = tensor<?x16xf32>
!vector = tensor<32xf16>
!w = tensor<32x32xf32>

func.func @forward(%ids: !ids {vlm.input = "token_ids"}, %positions: !positions {vlm.input = "positions"},
                   %slots: !ids {vlm.input = "kv_slots"}, %sequences: !sequences {vlm.input = "sequences"},
                   %pages: !pages {vlm.input = "pages"}, %samples: !samples {vlm.output = "samples"}, %cache: !cache,
                   %pool: !pool {vlm.output = "visual_pool_0"}, %rows: !ids {vlm.input = "visual_rows"})
    -> (!row {vlm.output = "hidden"})
    attributes {vlm.limits = {num_tokens = 16, num_sequences = 2, num_pages = 8, query_tokens = 16}} {
  %embedding = vlm.weight "embedding" : tensor<64x32xbf16>
  %gain = vlm.weight "gain" : !vector
  %values = vlm.weight "values" : tensor<32x32xui4>
  %scales = vlm.weight "scales" : tensor<32x1xf16>
  %zeros = vlm.weight "zeros" : tensor<32x1xui4>
  %w = vlm.dequantize %values, %scales, %zeros {group_size = 32}
      : (tensor<32x32xui4>, tensor<32x1xf16>, tensor<32x1xui4>) -> !w
  %frequencies = vlm.constant dense<1.0> : tensor<8xf32>
  %axes = vlm.constant dense<0> : tensor<8xi32>
  %fed = vlm.feed_tokens %ids, %samples : (!ids, !samples) -> tensor<?xi32>
  %words = vlm.gather %embedding, %fed : (tensor<64x32xbf16>, tensor<?xi32>) -> !row
  %x0 = vlm.overlay replace %words, %pool, %rows : (!row, !pool, !ids) -> !row
  %table = vlm.rope_table %positions, %frequencies, %axes {scale = 1.0 : f32}
      : (!positions, tensor<8xf32>, tensor<8xi32>) -> !table

  %n0 = vlm.rms_norm %x0, %gain {epsilon = 1.0e-6 : f32} : (!row, !vector) -> !row
  %q0 = vlm.matmul %n0, %w : (!row, !w) -> !row
  %k0 = vlm.matmul %n0, %w : (!row, !w) -> !row
  %v0 = vlm.matmul %n0, %w : (!row, !w) -> !row
  %keys0 = vlm.rope %k0, %table : (!row, !table) -> !row
  %half0 = vlm.kv_write key %cache, %keys0, %slots {layer = 0} : (!cache, !row, !ids) -> !cache
  %cache0 = vlm.kv_write value %half0, %v0, %slots {layer = 0} : (!cache, !row, !ids) -> !cache
  %queries0 = vlm.rope %q0, %table : (!row, !table) -> !row
  %mix0 = vlm.attention %queries0, %cache0, %sequences, %pages {layer = 0, scale = 0.25 : f32, window = 0}
      : (!row, !cache, !sequences, !pages) -> !row
  %o0 = vlm.matmul %mix0, %w : (!row, !w) -> !row
  %h0 = vlm.binary add %x0, %o0 : (!row, !row) -> !row
  %m0 = vlm.rms_norm %h0, %gain {epsilon = 1.0e-6 : f32} : (!row, !vector) -> !row
  %gate0 = vlm.matmul %m0, %w : (!row, !w) -> !row
  %active0 = vlm.unary silu %gate0 : (!row) -> !row
  %up0 = vlm.matmul %m0, %w : (!row, !w) -> !row
  %inner0 = vlm.binary mul %active0, %up0 : (!row, !row) -> !row
  %down0 = vlm.matmul %inner0, %w : (!row, !w) -> !row
  %sum0 = vlm.binary add %h0, %down0 : (!row, !row) -> !row
  %x1 = vlm.overlay add %sum0, %pool, %rows : (!row, !pool, !ids) -> !row

  %n1 = vlm.rms_norm %x1, %gain {epsilon = 1.0e-6 : f32} : (!row, !vector) -> !row
  %q1 = vlm.matmul %n1, %w : (!row, !w) -> !row
  %k1 = vlm.matmul %n1, %w : (!row, !w) -> !row
  %v1 = vlm.matmul %n1, %w : (!row, !w) -> !row
  %keys1 = vlm.rope %k1, %table : (!row, !table) -> !row
  %half1 = vlm.kv_write key %cache, %keys1, %slots {layer = 1} : (!cache, !row, !ids) -> !cache
  %cache1 = vlm.kv_write value %half1, %v1, %slots {layer = 1} : (!cache, !row, !ids) -> !cache
  %queries1 = vlm.rope %q1, %table : (!row, !table) -> !row
  %mix1 = vlm.attention %queries1, %cache1, %sequences, %pages {layer = 1, scale = 0.25 : f32, window = 0}
      : (!row, !cache, !sequences, !pages) -> !row
  %o1 = vlm.matmul %mix1, %w : (!row, !w) -> !row
  %h1 = vlm.binary add %x1, %o1 : (!row, !row) -> !row
  %m1 = vlm.rms_norm %h1, %gain {epsilon = 1.0e-6 : f32} : (!row, !vector) -> !row
  %gate1 = vlm.matmul %m1, %w : (!row, !w) -> !row
  %active1 = vlm.unary silu %gate1 : (!row) -> !row
  %up1 = vlm.matmul %m1, %w : (!row, !w) -> !row
  %inner1 = vlm.binary mul %active1, %up1 : (!row, !row) -> !row
  %down1 = vlm.matmul %inner1, %w : (!row, !w) -> !row
  %x2 = vlm.binary add %h1, %down1 : (!row, !row) -> !row
  return %x2 : !row
}
