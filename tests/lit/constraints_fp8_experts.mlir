// RUN: vlm-opt %s --split-input-file --verify-diagnostics

func.func @concat_c3() {
  %a = vlm.weight "a" : tensor<4x8xf16>
  %b = vlm.weight "b" : tensor<3x8xf16>
  // expected-error @+1 {{C3: 'tensor<3x8xf16>' is not a stack of 2 matrices}}
  %y = vlm.concat %a, %b {stacked = 2} : (tensor<4x8xf16>, tensor<3x8xf16>) -> tensor<7x8xf16>
  return
}

// -----

func.func @dequantize_c2_integers_without_zeros() {
  %q = vlm.weight "q" : tensor<2x8xui8>
  %s = vlm.weight "s" : tensor<2x1xf32>
  // expected-error @+1 {{C2: integers must have zeros, and FP8 must not}}
  %w = vlm.dequantize %q, %s {group_size = 8} : (tensor<2x8xui8>, tensor<2x1xf32>) -> tensor<2x8xf32>
  return
}

// -----

func.func @dequantize_c2_fp8_with_zeros() {
  %q = vlm.weight "q" : tensor<2x8xf8E4M3FN>
  %s = vlm.weight "s" : tensor<2x1xf32>
  %z = vlm.weight "z" : tensor<2x1xui8>
  // expected-error @+1 {{C2: integers must have zeros, and FP8 must not}}
  %w = vlm.dequantize %q, %s, %z {group_size = 8}
      : (tensor<2x8xf8E4M3FN>, tensor<2x1xf32>, tensor<2x1xui8>) -> tensor<2x8xf32>
  return
}

// -----

func.func @dequantize_c2_fp8_scales() {
  %q = vlm.weight "q" : tensor<2x8xf8E4M3FN>
  %s = vlm.weight "s" : tensor<2x1xf32>
  // expected-error @+1 {{C2: scales and zeros must be 2x2}}
  %w = vlm.dequantize %q, %s {group_size = 4} : (tensor<2x8xf8E4M3FN>, tensor<2x1xf32>) -> tensor<2x8xf32>
  return
}

// -----

func.func @quantize_c1_argument(%x: tensor<?x8xf32>, %s: tensor<1xf32>) {
  // expected-error @+1 {{C1: scales must be a constant whose size divides the columns}}
  %y = vlm.quantize %x, %s : (tensor<?x8xf32>, tensor<1xf32>) -> tensor<?x8xf8E4M3FN>
  return
}

// -----

func.func @quantize_c1_size(%x: tensor<?x8xf32>) {
  %s = vlm.weight "s" : tensor<3xf32>
  // expected-error @+1 {{C1: scales must be a constant whose size divides the columns}}
  %y = vlm.quantize %x, %s : (tensor<?x8xf32>, tensor<3xf32>) -> tensor<?x8xf8E4M3FN>
  return
}

// -----

func.func @quantize_c2(%x: tensor<?x8xf32>) {
  %s = vlm.weight "s" : tensor<1xf32>
  // expected-error @+1 {{C2: the result must have the shape of}}
  %y = vlm.quantize %x, %s : (tensor<?x8xf32>, tensor<1xf32>) -> tensor<?x4xf8E4M3FN>
  return
}

// -----

func.func @round_to_fp8_c1(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{C1: the result must have the shape of}}
  %y = vlm.round_to_fp8 %x {group_size = 8} : (tensor<?x8xf32>) -> tensor<?x4xf32>
  return
}

// -----

func.func @matmul_c2_stack_without_experts(%x: tensor<?x8xf32>) {
  %w = vlm.weight "w" : tensor<6x8xf16>
  // expected-error @+1 {{C2: expected [rows, K] and [N, K] to give [rows, N]}}
  %y = vlm.matmul %x, %w : (tensor<?x8xf32>, tensor<6x8xf16>) -> tensor<?x3xf32>
  return
}

// -----

func.func @matmul_c2_uneven_stack(%x: tensor<?x8xf32>, %e: tensor<?xi32>) {
  %w = vlm.weight "w" : tensor<6x8xf16>
  // expected-error @+1 {{C2: expected [rows, K] and [N, K] to give [rows, N]}}
  %y = vlm.matmul %x, %w, %e : (tensor<?x8xf32>, tensor<6x8xf16>, tensor<?xi32>) -> tensor<?x4xf32>
  return
}

// -----

func.func @matmul_c3_quantized(%x: tensor<?x8xf8E4M3FN>) {
  %w = vlm.weight "w" : tensor<8x8xf16>
  // expected-error @+1 {{C3: an FP8 input needs FP8 weights}}
  %y = vlm.matmul %x, %w : (tensor<?x8xf8E4M3FN>, tensor<8x8xf16>) -> tensor<?x8xf32>
  return
}

// -----

func.func @matmul_c3_rounded(%x: tensor<?x8xf32>) {
  %q = vlm.weight "q" : tensor<8x8xui8>
  %s = vlm.weight "s" : tensor<8x1xf32>
  %z = vlm.weight "z" : tensor<8x1xui8>
  %w = vlm.dequantize %q, %s, %z {group_size = 8}
      : (tensor<8x8xui8>, tensor<8x1xf32>, tensor<8x1xui8>) -> tensor<8x8xf32>
  %r = vlm.round_to_fp8 %x {group_size = 8} : (tensor<?x8xf32>) -> tensor<?x8xf32>
  // expected-error @+1 {{C3: an FP8 input needs FP8 weights}}
  %y = vlm.matmul %r, %w : (tensor<?x8xf32>, tensor<8x8xf32>) -> tensor<?x8xf32>
  return
}

// -----

func.func @route_c1_none(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{C1: rows and weights must have one width, from 1 to that of}}
  %y:4 = vlm.route %x {renormalize = true}
      : (tensor<?x8xf32>) -> (tensor<?xi32>, tensor<?xi32>, tensor<?x0xi32>, tensor<?x0xf32>)
  return
}

// -----

func.func @route_c1_too_many(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{C1: rows and weights must have one width, from 1 to that of}}
  %y:4 = vlm.route %x {renormalize = true}
      : (tensor<?x8xf32>) -> (tensor<?xi32>, tensor<?xi32>, tensor<?x9xi32>, tensor<?x9xf32>)
  return
}

// -----

func.func @route_c1_two_widths(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{C1: rows and weights must have one width, from 1 to that of}}
  %y:4 = vlm.route %x {renormalize = true}
      : (tensor<?x8xf32>) -> (tensor<?xi32>, tensor<?xi32>, tensor<?x2xi32>, tensor<?x3xf32>)
  return
}

// -----

func.func @permute_columns_c1_list_without_experts(%x: tensor<?x8xf32>) {
  %o = vlm.weight "o" : tensor<16xi32>
  // expected-error @+1 {{C1: order must be a constant with one entry for each column}}
  %y = vlm.permute_columns %x, %o : (tensor<?x8xf32>, tensor<16xi32>) -> tensor<?x8xf32>
  return
}

// -----

func.func @permute_columns_c1_uneven_list(%x: tensor<?x8xf32>, %e: tensor<?xi32>) {
  %o = vlm.weight "o" : tensor<12xi32>
  // expected-error @+1 {{C1: order must be a constant with one entry for each column}}
  %y = vlm.permute_columns %x, %o, %e : (tensor<?x8xf32>, tensor<12xi32>, tensor<?xi32>) -> tensor<?x8xf32>
  return
}

// -----

!cache = !vlm.kv_cache<1, 2, 4, 64, bf16>
func.func @kv_write_c1_fp8_input(%c: !cache, %x: tensor<?x8xf8E4M3FN>, %i: tensor<?xi32>) {
  // expected-error @+1 {{C1: input must be in FP8 if and only if the cache is}}
  %y = vlm.kv_write key %c, %x, %i {layer = 0} : (!cache, tensor<?x8xf8E4M3FN>, tensor<?xi32>) -> !cache
  return
}

// -----

!cache = !vlm.kv_cache<1, 2, 4, 64, f8E4M3FN>
func.func @kv_write_c1_fp8_cache(%c: !cache, %x: tensor<?x8xf32>, %i: tensor<?xi32>) {
  // expected-error @+1 {{C1: input must be in FP8 if and only if the cache is}}
  %y = vlm.kv_write key %c, %x, %i {layer = 0} : (!cache, tensor<?x8xf32>, tensor<?xi32>) -> !cache
  return
}

// -----

func.func @fusion_c2_stray_rounding(%x: tensor<?x8xf32>) {
  %w = vlm.weight "w" : tensor<8x8xf16>
  // expected-error @+1 {{C2: the anchor must yield one vlm.matmul}}
  %y = vlm.fusion -> tensor<?x8xf32> prologue {
    vlm.yield %x : tensor<?x8xf32>
  } anchor {
  ^bb0(%input: tensor<?x8xf32>):
    %rounded = vlm.round_to_fp8 %input {group_size = 8} : (tensor<?x8xf32>) -> tensor<?x8xf32>
    %product = vlm.matmul %input, %w : (tensor<?x8xf32>, tensor<8x8xf16>) -> tensor<?x8xf32>
    vlm.yield %product : tensor<?x8xf32>
  } epilogue {
  ^bb0(%sum: tensor<?x8xf32>):
    vlm.yield %sum : tensor<?x8xf32>
  }
  return
}
