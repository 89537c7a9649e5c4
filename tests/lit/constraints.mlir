// RUN: vlm-opt %s --split-input-file --verify-diagnostics

func.func @weight_c1_dynamic() {
  // expected-error @+1 {{C1: a weight must be a static vector or matrix}}
  %w = vlm.weight "w" : tensor<?x8xf16>
  return
}

// -----

func.func @weight_c1_rank() {
  // expected-error @+1 {{C1: a weight must be a static vector or matrix}}
  %w = vlm.weight "w" : tensor<2x2x8xf16>
  return
}

// -----

func.func @concat_c1_empty() {
  // expected-error @+1 {{C1: it needs one or more parts, all constant}}
  %y = vlm.concat : () -> tensor<0x8xf16>
  return
}

// -----

func.func @concat_c1_argument(%x: tensor<2x8xf16>) {
  // expected-error @+1 {{C1: it needs one or more parts, all constant}}
  %y = vlm.concat %x : (tensor<2x8xf16>) -> tensor<2x8xf16>
  return
}

// -----

func.func @concat_c2_columns() {
  %w = vlm.weight "w" : tensor<2x8xf16>
  // expected-error @+1 {{C2: each part must be a matrix with the columns and element type of}}
  %y = vlm.concat %w, %w : (tensor<2x8xf16>, tensor<2x8xf16>) -> tensor<4x4xf16>
  return
}

// -----

func.func @concat_c2_element() {
  %w = vlm.weight "w" : tensor<2x8xf16>
  // expected-error @+1 {{C2: each part must be a matrix with the columns and element type of}}
  %y = vlm.concat %w, %w : (tensor<2x8xf16>, tensor<2x8xf16>) -> tensor<4x8xbf16>
  return
}

// -----

func.func @concat_c2_rows() {
  %w = vlm.weight "w" : tensor<2x8xf16>
  // expected-error @+1 {{C2: the parts have 4 rows}}
  %y = vlm.concat %w, %w : (tensor<2x8xf16>, tensor<2x8xf16>) -> tensor<5x8xf16>
  return
}

// -----

func.func @dequantize_c1(%s: tensor<2x2xf16>) {
  %q = vlm.weight "q" : tensor<2x8xui4>
  %z = vlm.weight "z" : tensor<2x2xui4>
  // expected-error @+1 {{C1: the operands must be constant}}
  %y = vlm.dequantize %q, %s, %z {group_size = 4}
      : (tensor<2x8xui4>, tensor<2x2xf16>, tensor<2x2xui4>) -> tensor<2x8xf32>
  return
}

// -----

func.func @dequantize_c2_scales() {
  %q = vlm.weight "q" : tensor<2x8xui4>
  %s = vlm.weight "s" : tensor<2x1xf16>
  %z = vlm.weight "z" : tensor<2x2xui4>
  // expected-error @+1 {{C2: scales and zeros must be 2x2}}
  %y = vlm.dequantize %q, %s, %z {group_size = 4}
      : (tensor<2x8xui4>, tensor<2x1xf16>, tensor<2x2xui4>) -> tensor<2x8xf32>
  return
}

// -----

func.func @dequantize_c2_zeros() {
  %q = vlm.weight "q" : tensor<2x8xui4>
  %s = vlm.weight "s" : tensor<2x2xf16>
  %z = vlm.weight "z" : tensor<1x2xui4>
  // expected-error @+1 {{C2: scales and zeros must be 2x2}}
  %y = vlm.dequantize %q, %s, %z {group_size = 4}
      : (tensor<2x8xui4>, tensor<2x2xf16>, tensor<1x2xui4>) -> tensor<2x8xf32>
  return
}

// -----

func.func @dequantize_c2_element() {
  %q = vlm.weight "q" : tensor<2x8xui4>
  %s = vlm.weight "s" : tensor<2x2xf16>
  %z = vlm.weight "z" : tensor<2x2xui8>
  // expected-error @+1 {{C2: zeros must be 'ui4' like the values, but are 'ui8'}}
  %y = vlm.dequantize %q, %s, %z {group_size = 4}
      : (tensor<2x8xui4>, tensor<2x2xf16>, tensor<2x2xui8>) -> tensor<2x8xf32>
  return
}

// -----

func.func @dequantize_c3() {
  %q = vlm.weight "q" : tensor<2x8xui4>
  %s = vlm.weight "s" : tensor<2x2xf16>
  %z = vlm.weight "z" : tensor<2x2xui4>
  // expected-error @+1 {{C3: the result must have the shape of}}
  %y = vlm.dequantize %q, %s, %z {group_size = 4}
      : (tensor<2x8xui4>, tensor<2x2xf16>, tensor<2x2xui4>) -> tensor<8x2xf32>
  return
}

// -----

func.func @matmul_c1(%x: tensor<?x8xf32>, %w: tensor<4x8xf32>) {
  // expected-error @+1 {{C1: the weights must be constant or dequantized}}
  %y = vlm.matmul %x, %w : (tensor<?x8xf32>, tensor<4x8xf32>) -> tensor<?x4xf32>
  return
}

// -----

func.func @matmul_c2_k(%x: tensor<?x8xf32>) {
  %w = vlm.weight "w" : tensor<4x6xf32>
  // expected-error @+1 {{C2: expected [rows, K] and [N, K] to give [rows, N]}}
  %y = vlm.matmul %x, %w : (tensor<?x8xf32>, tensor<4x6xf32>) -> tensor<?x4xf32>
  return
}

// -----

func.func @matmul_c2_n(%x: tensor<?x8xf32>) {
  %w = vlm.weight "w" : tensor<6x8xf32>
  // expected-error @+1 {{C2: expected [rows, K] and [N, K] to give [rows, N]}}
  %y = vlm.matmul %x, %w : (tensor<?x8xf32>, tensor<6x8xf32>) -> tensor<?x4xf32>
  return
}

// -----

func.func @cast_c1(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{C1: the result must have the shape of}}
  %y = vlm.cast %x : (tensor<?x8xf32>) -> tensor<?x4xf16>
  return
}

// -----

func.func @unary_c1(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{C1: the result must have the shape of}}
  %y = vlm.unary relu %x : (tensor<?x8xf32>) -> tensor<?x4xf32>
  return
}

// -----

func.func @binary_c1_shape(%x: tensor<?x8xf32>, %b: tensor<?x4xf32>) {
  // expected-error @+1 {{C1: rhs must have the shape of}}
  %y = vlm.binary add %x, %b : (tensor<?x8xf32>, tensor<?x4xf32>) -> tensor<?x8xf32>
  return
}

// -----

func.func @binary_c1_argument(%x: tensor<?x8xf32>, %b: tensor<8xf32>) {
  // expected-error @+1 {{or be a constant with one entry a column}}
  %y = vlm.binary add %x, %b : (tensor<?x8xf32>, tensor<8xf32>) -> tensor<?x8xf32>
  return
}

// -----

func.func @binary_c2(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{C2: the result must have the shape of}}
  %y = vlm.binary add %x, %x : (tensor<?x8xf32>, tensor<?x8xf32>) -> tensor<?x4xf32>
  return
}

// -----

func.func @slice_c1_end(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{C1: 'tensor<?x4xf32>' at offset 5 does not lie inside}}
  %y = vlm.slice %x {offset = 5} : (tensor<?x8xf32>) -> tensor<?x4xf32>
  return
}

// -----

func.func @slice_c1_start(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{at offset -1 does not lie inside}}
  %y = vlm.slice %x {offset = -1} : (tensor<?x8xf32>) -> tensor<?x4xf32>
  return
}

// -----

func.func @permute_columns_c1_size(%x: tensor<?x8xf32>) {
  %o = vlm.weight "o" : tensor<4xi32>
  // expected-error @+1 {{C1: order must be a constant with one entry for each column}}
  %y = vlm.permute_columns %x, %o : (tensor<?x8xf32>, tensor<4xi32>) -> tensor<?x8xf32>
  return
}

// -----

func.func @permute_columns_c1_argument(%x: tensor<?x8xf32>, %o: tensor<8xi32>) {
  // expected-error @+1 {{C1: order must be a constant with one entry for each column}}
  %y = vlm.permute_columns %x, %o : (tensor<?x8xf32>, tensor<8xi32>) -> tensor<?x8xf32>
  return
}

// -----

func.func @permute_columns_c2(%x: tensor<?x8xf32>) {
  %o = vlm.weight "o" : tensor<8xi32>
  // expected-error @+1 {{C2: the result must have the shape of}}
  %y = vlm.permute_columns %x, %o : (tensor<?x8xf32>, tensor<8xi32>) -> tensor<?x4xf32>
  return
}

// -----

func.func @gather_c1(%x: tensor<?x8xf32>, %i: tensor<?xi32>) {
  // expected-error @+1 {{C1: the result must have 8 columns}}
  %y = vlm.gather %x, %i : (tensor<?x8xf32>, tensor<?xi32>) -> tensor<?x4xf32>
  return
}

// -----

func.func @rms_norm_c1_size(%x: tensor<?x8xf32>) {
  %g = vlm.weight "g" : tensor<3xf32>
  // expected-error @+1 {{C1: gain must be a constant whose size divides the columns}}
  %y = vlm.rms_norm %x, %g {epsilon = 0.5 : f32} : (tensor<?x8xf32>, tensor<3xf32>) -> tensor<?x8xf32>
  return
}

// -----

func.func @rms_norm_c1_argument(%x: tensor<?x8xf32>, %g: tensor<8xf32>) {
  // expected-error @+1 {{C1: gain must be a constant whose size divides the columns}}
  %y = vlm.rms_norm %x, %g {epsilon = 0.5 : f32} : (tensor<?x8xf32>, tensor<8xf32>) -> tensor<?x8xf32>
  return
}

// -----

func.func @rms_norm_c2(%x: tensor<?x8xf32>) {
  %g = vlm.weight "g" : tensor<4xf32>
  // expected-error @+1 {{C2: the result must have the shape of}}
  %y = vlm.rms_norm %x, %g {epsilon = 0.5 : f32} : (tensor<?x8xf32>, tensor<4xf32>) -> tensor<?x4xf32>
  return
}

// -----

func.func @rope_table_c1(%p: tensor<?x2xi32>) {
  %f = vlm.weight "f" : tensor<2xf32>
  %a = vlm.weight "a" : tensor<2xi32>
  // expected-error @+1 {{C1: positions must have 3 columns}}
  %y = vlm.rope_table %p, %f, %a {scale = 1.0 : f32}
      : (tensor<?x2xi32>, tensor<2xf32>, tensor<2xi32>) -> tensor<?x4xf32>
  return
}

// -----

func.func @rope_table_c2_axes(%p: tensor<?x3xi32>) {
  %f = vlm.weight "f" : tensor<2xf32>
  %a = vlm.weight "a" : tensor<3xi32>
  // expected-error @+1 {{C2: frequencies and axes must be constants of one size}}
  %y = vlm.rope_table %p, %f, %a {scale = 1.0 : f32}
      : (tensor<?x3xi32>, tensor<2xf32>, tensor<3xi32>) -> tensor<?x4xf32>
  return
}

// -----

func.func @rope_table_c2_result(%p: tensor<?x3xi32>) {
  %f = vlm.weight "f" : tensor<2xf32>
  %a = vlm.weight "a" : tensor<2xi32>
  // expected-error @+1 {{C2: the result must have 4 columns}}
  %y = vlm.rope_table %p, %f, %a {scale = 1.0 : f32}
      : (tensor<?x3xi32>, tensor<2xf32>, tensor<2xi32>) -> tensor<?x8xf32>
  return
}

// -----

func.func @rope_c1_odd(%x: tensor<?x8xf32>, %t: tensor<?x1xf32>) {
  // expected-error @+1 {{C1: the table's columns must be even and divide}}
  %y = vlm.rope %x, %t : (tensor<?x8xf32>, tensor<?x1xf32>) -> tensor<?x8xf32>
  return
}

// -----

func.func @rope_c1_divides(%x: tensor<?x8xf32>, %t: tensor<?x6xf32>) {
  // expected-error @+1 {{C1: the table's columns must be even and divide}}
  %y = vlm.rope %x, %t : (tensor<?x8xf32>, tensor<?x6xf32>) -> tensor<?x8xf32>
  return
}

// -----

func.func @rope_c2(%x: tensor<?x8xf32>, %t: tensor<?x4xf32>) {
  // expected-error @+1 {{C2: the result must have the shape of}}
  %y = vlm.rope %x, %t : (tensor<?x8xf32>, tensor<?x4xf32>) -> tensor<?x4xf32>
  return
}

// -----

!cache = !vlm.kv_cache<2, 2, 4, 64, f32>
func.func @kv_write_c1(%c: !cache, %x: tensor<?x4xf32>, %i: tensor<?xi32>) {
  // expected-error @+1 {{C1: input must have 8 columns}}
  %y = vlm.kv_write key %c, %x, %i {layer = 0} : (!cache, tensor<?x4xf32>, tensor<?xi32>) -> !cache
  return
}

// -----

!cache = !vlm.kv_cache<2, 2, 4, 64, f32>
func.func @kv_write_c2(%c: !cache, %x: tensor<?x8xf32>, %i: tensor<?xi32>) {
  // expected-error @+1 {{C2: the cache has 2 layers, but layer is 2}}
  %y = vlm.kv_write key %c, %x, %i {layer = 2} : (!cache, tensor<?x8xf32>, tensor<?xi32>) -> !cache
  return
}

// -----

!cache = !vlm.kv_cache<2, 2, 4, 64, f32>
func.func @attention_c1_heads(%x: tensor<?x4xf32>, %c: !cache, %s: tensor<?x4xi32>, %i: tensor<?xi32>) {
  // expected-error @+1 {{C1: the queries must have a multiple of 2 heads of size 4}}
  %y = vlm.attention %x, %c, %s, %i {layer = 0, scale = 1.0 : f32, window = 0}
      : (tensor<?x4xf32>, !cache, tensor<?x4xi32>, tensor<?xi32>) -> tensor<?x4xf32>
  return
}

// -----

!cache = !vlm.kv_cache<2, 2, 4, 64, f32>
func.func @attention_c1_result(%x: tensor<?x8xf32>, %c: !cache, %s: tensor<?x4xi32>, %i: tensor<?xi32>) {
  // expected-error @+1 {{C1: the result must have the shape of}}
  %y = vlm.attention %x, %c, %s, %i {layer = 0, scale = 1.0 : f32, window = 0}
      : (tensor<?x8xf32>, !cache, tensor<?x4xi32>, tensor<?xi32>) -> tensor<?x4xf32>
  return
}

// -----

!cache = !vlm.kv_cache<2, 2, 4, 64, f32>
func.func @attention_c2(%x: tensor<?x8xf32>, %c: !cache, %s: tensor<?x4xi32>, %i: tensor<?xi32>) {
  // expected-error @+1 {{C2: the cache has 2 layers, but layer is -1}}
  %y = vlm.attention %x, %c, %s, %i {layer = -1, scale = 1.0 : f32, window = 0}
      : (tensor<?x8xf32>, !cache, tensor<?x4xi32>, tensor<?xi32>) -> tensor<?x8xf32>
  return
}

// -----

!cache = !vlm.kv_cache<2, 2, 4, 64, f32>
func.func @attention_c3(%x: tensor<?x8xf32>, %c: !cache, %s: tensor<?x3xi32>, %i: tensor<?xi32>) {
  // expected-error @+1 {{C3: sequences must have 4 columns}}
  %y = vlm.attention %x, %c, %s, %i {layer = 0, scale = 1.0 : f32, window = 0}
      : (tensor<?x8xf32>, !cache, tensor<?x3xi32>, tensor<?xi32>) -> tensor<?x8xf32>
  return
}

// -----

func.func @sample_c1_settings(%x: tensor<?x8xf32>, %s: tensor<?x8xi32>, %a: tensor<?x3xi32>, %m: tensor<?x1xi32>) {
  // expected-error @+1 {{C1: settings must have 10 columns}}
  %y = vlm.sample %x, %s, %a, %m : (tensor<?x8xf32>, tensor<?x8xi32>, tensor<?x3xi32>, tensor<?x1xi32>) -> tensor<?x42xi32>
  return
}

// -----

func.func @sample_c1_adjustments(%x: tensor<?x8xf32>, %s: tensor<?x10xi32>, %a: tensor<?x2xi32>, %m: tensor<?x1xi32>) {
  // expected-error @+1 {{C1: adjustments must have 3 columns}}
  %y = vlm.sample %x, %s, %a, %m : (tensor<?x8xf32>, tensor<?x10xi32>, tensor<?x2xi32>, tensor<?x1xi32>) -> tensor<?x42xi32>
  return
}

// -----

func.func @sample_c2(%x: tensor<?x33xf32>, %s: tensor<?x10xi32>, %a: tensor<?x3xi32>, %m: tensor<?x1xi32>) {
  // expected-error @+1 {{C2: masks must have 2 columns}}
  %y = vlm.sample %x, %s, %a, %m : (tensor<?x33xf32>, tensor<?x10xi32>, tensor<?x3xi32>, tensor<?x1xi32>) -> tensor<?x42xi32>
  return
}

// -----

func.func @sample_c1_result(%x: tensor<?x8xf32>, %s: tensor<?x10xi32>, %a: tensor<?x3xi32>, %m: tensor<?x1xi32>) {
  // expected-error @+1 {{C1: the result must have 42 columns}}
  %y = vlm.sample %x, %s, %a, %m : (tensor<?x8xf32>, tensor<?x10xi32>, tensor<?x3xi32>, tensor<?x1xi32>) -> tensor<?x2xi32>
  return
}

// -----

func.func @fusion_c1(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{C1: it needs both a prologue and an anchor, or neither}}
  %y = vlm.fusion -> tensor<?x8xf32> prologue {
    vlm.yield %x : tensor<?x8xf32>
  } epilogue {
  ^bb0(%a: tensor<?x8xf32>):
    vlm.yield %a : tensor<?x8xf32>
  }
  return
}

// -----

func.func @fusion_c2_op(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{C2: the anchor must yield one vlm.matmul}}
  %y = vlm.fusion -> tensor<?x8xf32> prologue {
    vlm.yield %x : tensor<?x8xf32>
  } anchor {
  ^bb0(%a: tensor<?x8xf32>):
    %b = vlm.unary relu %a : (tensor<?x8xf32>) -> tensor<?x8xf32>
    vlm.yield %b : tensor<?x8xf32>
  } epilogue {
  ^bb0(%c: tensor<?x8xf32>):
    vlm.yield %x : tensor<?x8xf32>
  }
  return
}

// -----

func.func @fusion_c2_argument(%x: tensor<?x8xf32>) {
  %w = vlm.weight "w" : tensor<8x8xf32>
  // expected-error @+1 {{C2: the anchor must yield one vlm.matmul}}
  %y = vlm.fusion -> tensor<?x8xf32> prologue {
    vlm.yield %x : tensor<?x8xf32>
  } anchor {
  ^bb0(%a: tensor<?x8xf32>):
    %b = vlm.matmul %x, %w : (tensor<?x8xf32>, tensor<8x8xf32>) -> tensor<?x8xf32>
    vlm.yield %b : tensor<?x8xf32>
  } epilogue {
  ^bb0(%c: tensor<?x8xf32>):
    vlm.yield %x : tensor<?x8xf32>
  }
  return
}

// -----

func.func @fusion_c3_argument(%x: tensor<?x8xf32>) {
  %w = vlm.weight "w" : tensor<8x8xf32>
  // expected-error @+1 {{C3: a region takes ('tensor<?x4xf32>'), but is given ('tensor<?x8xf32>')}}
  %y = vlm.fusion -> tensor<?x8xf32> prologue {
    vlm.yield %x : tensor<?x8xf32>
  } anchor {
  ^bb0(%a: tensor<?x8xf32>):
    %b = vlm.matmul %a, %w : (tensor<?x8xf32>, tensor<8x8xf32>) -> tensor<?x8xf32>
    vlm.yield %b : tensor<?x8xf32>
  } epilogue {
  ^bb0(%c: tensor<?x4xf32>):
    vlm.yield %x : tensor<?x8xf32>
  }
  return
}

// -----

func.func @fusion_c3_results(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{C3: the results are ('tensor<?x4xf32>'), but the epilogue yields ('tensor<?x8xf32>')}}
  %y = vlm.fusion -> tensor<?x4xf32> epilogue {
    vlm.yield %x : tensor<?x8xf32>
  }
  return
}
