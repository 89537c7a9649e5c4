// RUN: vlm-opt %s | vlm-opt | FileCheck %s
// RUN: vlm-opt %s --mlir-print-op-generic | vlm-opt | FileCheck %s

!row = tensor<?x64xf32>
!cache = !vlm.kv_cache<2, 2, 32, 64, bf16>

// CHECK-LABEL: @types
// CHECK-SAME: #vlm.rows<"n">>, {{.*}}#vlm.rows<"n", 8>>, {{.*}}!vlm.kv_cache<2, 2, 32, 64, bf16>
func.func @types(%a: tensor<?xi32, #vlm.rows<"n">>, %b: tensor<?xi32, #vlm.rows<"n", 8>>, %c: !cache) {
  return
}

// CHECK-LABEL: @constants
func.func @constants() {
  // CHECK-NEXT: %0 = vlm.weight "q" : tensor<8x64xui4>
  %q = vlm.weight "q" : tensor<8x64xui4>
  // CHECK-NEXT: vlm.constant dense<5.000000e-01> : tensor<64xf32>
  %half = vlm.constant dense<0.5> : tensor<64xf32>
  // CHECK-NEXT: vlm.concat %0, %0 : (tensor<8x64xui4>, tensor<8x64xui4>) -> tensor<16x64xui4>
  %both = vlm.concat %q, %q : (tensor<8x64xui4>, tensor<8x64xui4>) -> tensor<16x64xui4>
  %s = vlm.weight "s" : tensor<8x2xf16>
  %z = vlm.weight "z" : tensor<8x2xui4>
  // The last group is short.
  // CHECK: vlm.dequantize %0, %3, %4 {group_size = 48 : i64}
  %w = vlm.dequantize %q, %s, %z {group_size = 48}
      : (tensor<8x64xui4>, tensor<8x2xf16>, tensor<8x2xui4>) -> tensor<8x64xf32>
  return
}

// CHECK-LABEL: @rowwise
func.func @rowwise(%x: !row, %ids: tensor<?xi32>, %samples: tensor<4x42xi32>) {
  %gain = vlm.weight "gain" : tensor<64xbf16>
  %order = vlm.weight "order" : tensor<64xi32>
  // CHECK: vlm.cast %arg0 : (tensor<?x64xf32>) -> tensor<?x64xbf16>
  %a = vlm.cast %x : (!row) -> tensor<?x64xbf16>
  // CHECK-NEXT: vlm.unary silu %arg0 :
  %b = vlm.unary silu %x : (!row) -> !row
  // CHECK-NEXT: vlm.binary add %arg0, %0 :
  %c = vlm.binary add %x, %gain : (!row, tensor<64xbf16>) -> !row
  // CHECK-NEXT: vlm.slice %arg0 {offset = 56 : i64} : (tensor<?x64xf32>) -> tensor<?x8xf32>
  %d = vlm.slice %x {offset = 56} : (!row) -> tensor<?x8xf32>
  // CHECK-NEXT: vlm.permute_columns %arg0, %1 :
  %e = vlm.permute_columns %x, %order : (!row, tensor<64xi32>) -> !row
  // CHECK-NEXT: vlm.gather %arg0, %arg1 :
  %f = vlm.gather %x, %ids : (!row, tensor<?xi32>) -> !row
  // CHECK-NEXT: vlm.feed_tokens %arg1, %arg2 :
  %g = vlm.feed_tokens %ids, %samples : (tensor<?xi32>, tensor<4x42xi32>) -> tensor<?xi32>
  // CHECK-NEXT: vlm.rms_norm %arg0, %0 {epsilon = 5.000000e-01 : f32} :
  %h = vlm.rms_norm %x, %gain {epsilon = 0.5 : f32} : (!row, tensor<64xbf16>) -> !row
  return
}

// CHECK-LABEL: @attention
func.func @attention(%x: !row, %positions: tensor<?x3xi32>, %c: !cache, %i: tensor<?xi32>, %s: tensor<?x4xi32>) {
  %frequencies = vlm.constant dense<1.0> : tensor<16xf32>
  %axes = vlm.constant dense<0> : tensor<16xi32>
  // CHECK: %2 = vlm.rope_table %arg1, %0, %1 {scale = 1.000000e+00 : f32} :
  %table = vlm.rope_table %positions, %frequencies, %axes {scale = 1.0 : f32}
      : (tensor<?x3xi32>, tensor<16xf32>, tensor<16xi32>) -> tensor<?x32xf32>
  // CHECK-NEXT: %3 = vlm.rope %arg0, %2 :
  %k = vlm.rope %x, %table : (!row, tensor<?x32xf32>) -> !row
  // CHECK-NEXT: %4 = vlm.kv_write key %arg2, %3, %arg3 {layer = 1 : i64} :
  %written = vlm.kv_write key %c, %k, %i {layer = 1} : (!cache, !row, tensor<?xi32>) -> !cache
  // CHECK-NEXT: vlm.attention %arg0, %4, %arg4, %arg3 {layer = 1 : i64, scale = 2.500000e-01 : f32, window = 7 : i64} :
  %y = vlm.attention %x, %written, %s, %i {layer = 1, scale = 0.25 : f32, window = 7}
      : (!row, !cache, tensor<?x4xi32>, tensor<?xi32>) -> !row
  return
}

// CHECK-LABEL: @vision
func.func @vision(%x: !row, %bytes: tensor<?x64xui8>, %i: tensor<?xi32>, %two: tensor<?x2xi32>, %f: tensor<?x2xf32>) {
  %table = vlm.weight "table" : tensor<9x60xbf16>
  %gain = vlm.weight "gain" : tensor<64xbf16>
  // CHECK: %2 = vlm.pad %0 : (tensor<9x60xbf16>) -> tensor<9x64xbf16>
  %wide = vlm.pad %table : (tensor<9x60xbf16>) -> tensor<9x64xbf16>
  // CHECK-NEXT: vlm.cast %arg1 : (tensor<?x64xui8>) -> tensor<?x64xf32>
  %a = vlm.cast %bytes : (tensor<?x64xui8>) -> !row
  // CHECK-NEXT: vlm.blend_rows %2, %arg3, %arg4 :
  %b = vlm.blend_rows %wide, %two, %f : (tensor<9x64xbf16>, tensor<?x2xi32>, tensor<?x2xf32>) -> !row
  // CHECK-NEXT: vlm.layer_norm %arg0, %1 {epsilon = 5.000000e-01 : f32} :
  %c = vlm.layer_norm %x, %gain {epsilon = 0.5 : f32} : (!row, tensor<64xbf16>) -> !row
  // CHECK-NEXT: vlm.unary gelu_tanh %arg0 :
  %d = vlm.unary gelu_tanh %x : (!row) -> !row
  // CHECK-NEXT: vlm.overlay replace %arg0, %3, %arg2 :
  %e = vlm.overlay replace %x, %a, %i : (!row, !row, tensor<?xi32>) -> !row
  // CHECK-NEXT: vlm.join_rows %arg0 : (tensor<?x64xf32>) -> tensor<?x256xf32, #vlm.rows<"tokens">>
  %g = vlm.join_rows %x : (!row) -> tensor<?x256xf32, #vlm.rows<"tokens">>
  // CHECK-NEXT: %9 = vlm.kv_scratch %arg2 : (tensor<?xi32>) -> !vlm.kv_cache<1, 2, 32, 64, f32>
  %cache = vlm.kv_scratch %i : (tensor<?xi32>) -> !vlm.kv_cache<1, 2, 32, 64, f32>
  // CHECK-NEXT: vlm.span_attention %arg0, %9, %arg3 {longest = 64 : i64, scale = 2.500000e-01 : f32} :
  %y = vlm.span_attention %x, %cache, %two {longest = 64, scale = 0.25 : f32}
      : (!row, !vlm.kv_cache<1, 2, 32, 64, f32>, tensor<?x2xi32>) -> !row
  return
}

// CHECK-LABEL: @sample
func.func @sample(%logits: !row, %settings: tensor<?x10xi32>, %adjustments: tensor<?x3xi32>, %m: tensor<?x2xi32>) {
  // CHECK-NEXT: vlm.sample %arg0, %arg1, %arg2, %arg3 : {{.*}} -> tensor<?x42xi32>
  %samples = vlm.sample %logits, %settings, %adjustments, %m : (!row, tensor<?x10xi32>, tensor<?x3xi32>, tensor<?x2xi32>) -> tensor<?x42xi32>
  return
}

// CHECK-LABEL: @fusions
func.func @fusions(%x: !row) {
  %w = vlm.weight "w" : tensor<64x64xf16>
  // CHECK:      vlm.fusion -> tensor<?x64xf32> prologue {
  // CHECK-NEXT:   vlm.yield %arg0
  // CHECK-NEXT: } anchor {
  // CHECK-NEXT: ^bb0(%arg1: tensor<?x64xf32>):
  // CHECK-NEXT:   vlm.matmul %arg1, %0 :
  // CHECK:      } epilogue {
  %y = vlm.fusion -> !row prologue {
    vlm.yield %x : !row
  } anchor {
  ^bb0(%input: !row):
    %product = vlm.matmul %input, %w : (!row, tensor<64x64xf16>) -> !row
    vlm.yield %product : !row
  } epilogue {
  ^bb0(%sum: !row):
    vlm.yield %sum : !row
  }
  // CHECK: vlm.fusion -> tensor<?x64xf32>, tensor<?x64xf32> epilogue {
  %z:2 = vlm.fusion -> !row, !row epilogue {
    %a = vlm.unary neg %x : (!row) -> !row
    %b = vlm.unary exp %a : (!row) -> !row
    vlm.yield %a, %b : !row, !row
  }
  return
}

// CHECK-LABEL: @plan
func.func @plan() {
  // CHECK-NEXT: %0 = plan.buffer arena "" bytes 4096 at 256
  %x = plan.buffer arena "" bytes 4096 at 256
  // CHECK-NEXT: plan.launch "k" (%0, %0) {blocks = 8 : i64, {{.*}} tiled = array<i64: 64, 32, 8, 32>}
  plan.launch "k" (%x, %x)
      {blocks = 8, cluster = 1, label = "a", shared_bytes = 0, threads = 256, tiled = array<i64: 64, 32, 8, 32>}
  // CHECK-NEXT: plan.host "RmsNorm" (%0) {integers = array<i64: 64>, label = "b", reals = array<f32: 5.000000e-01>}
  plan.host "RmsNorm" (%x) {integers = array<i64: 64>, label = "b", reals = array<f32: 0.5>}
  return
}

// CHECK-LABEL: @multiples_of_rows
// CHECK-SAME: #vlm.rows<"n" * 2>>, {{.*}}#vlm.rows<"n" * 2, 16>>, {{.*}}#vlm.rows<"n", 8>>
func.func @multiples_of_rows(%a: tensor<?xi32, #vlm.rows<"n" * 2>>, %b: tensor<?xi32, #vlm.rows<"n" * 2, 16>>,
                             %c: tensor<?xi32, #vlm.rows<"n" * 1, 8>>) {
  return
}

!fp8 = tensor<?x64xf8E4M3FN>
!fp8_cache = !vlm.kv_cache<2, 2, 32, 64, f8E4M3FN>
!ids = tensor<?xi32>

// CHECK-LABEL: @fp8
func.func @fp8(%x: !row, %cache: !fp8_cache, %slots: !ids) {
  %scales = vlm.weight "scales" : tensor<2xf32>
  // CHECK: vlm.dequantize %1, %2 {group_size = 48 : i64} : (tensor<8x64xf8E4M3FN>, tensor<8x2xf32>)
  %wq = vlm.weight "wq" : tensor<8x64xf8E4M3FN>
  %ws = vlm.weight "ws" : tensor<8x2xf32>
  %w = vlm.dequantize %wq, %ws {group_size = 48} : (tensor<8x64xf8E4M3FN>, tensor<8x2xf32>) -> tensor<8x64xf32>
  // CHECK-NEXT: %4 = vlm.quantize %arg0, %0 : {{.*}} -> tensor<?x64xf8E4M3FN>
  %q = vlm.quantize %x, %scales : (!row, tensor<2xf32>) -> !fp8
  // CHECK-NEXT: vlm.round_to_fp8 %arg0 {group_size = 48 : i64} :
  %r = vlm.round_to_fp8 %x {group_size = 48} : (!row) -> !row
  // CHECK-NEXT: vlm.matmul %4, %3 :
  %y = vlm.matmul %q, %w : (!fp8, tensor<8x64xf32>) -> tensor<?x8xf32>
  // CHECK-NEXT: vlm.kv_write key %arg1, %4, %arg2 {{.*}} -> !vlm.kv_cache<2, 2, 32, 64, f8E4M3FN>
  %c = vlm.kv_write key %cache, %q, %slots {layer = 0} : (!fp8_cache, !fp8, !ids) -> !fp8_cache
  return
}

// CHECK-LABEL: @experts
func.func @experts(%x: !row, %logits: tensor<?x3xf32>) {
  // CHECK-NEXT: %[[TOKENS:.*]], %[[EXPERTS:.*]], %[[ROWS:.*]], %[[WEIGHTS:.*]] = vlm.route %arg1 {renormalize = false}
  %tokens, %experts, %rows, %weights = vlm.route %logits {renormalize = false}
      : (tensor<?x3xf32>) -> (!ids, !ids, tensor<?x2xi32>, tensor<?x2xf32>)
  %half = vlm.weight "half" : tensor<96x64xf16>
  %order = vlm.weight "order" : tensor<192xi32>
  %scales = vlm.weight "scales" : tensor<3xf32>
  // CHECK: %3 = vlm.concat %0, %0 {stacked = 3 : i64} :
  %w = vlm.concat %half, %half {stacked = 3} : (tensor<96x64xf16>, tensor<96x64xf16>) -> tensor<192x64xf16>
  // CHECK-NEXT: %4 = vlm.gather %arg0, %[[TOKENS]] :
  %a = vlm.gather %x, %tokens : (!row, !ids) -> !row
  // CHECK-NEXT: vlm.quantize %4, %2, %[[EXPERTS]] :
  %q = vlm.quantize %a, %scales, %experts : (!row, tensor<3xf32>, !ids) -> !fp8
  // CHECK-NEXT: %6 = vlm.permute_columns %4, %1, %[[EXPERTS]] :
  %b = vlm.permute_columns %a, %order, %experts : (!row, tensor<192xi32>, !ids) -> !row
  // CHECK-NEXT: %7 = vlm.matmul %6, %3, %[[EXPERTS]] :
  %c = vlm.matmul %b, %w, %experts : (!row, tensor<192x64xf16>, !ids) -> !row
  // CHECK-NEXT: vlm.blend_rows %7, %[[ROWS]], %[[WEIGHTS]] :
  %y = vlm.blend_rows %c, %rows, %weights : (!row, tensor<?x2xi32>, tensor<?x2xf32>) -> !row
  return
}
