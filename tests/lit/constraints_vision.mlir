// RUN: vlm-opt %s --split-input-file --verify-diagnostics

func.func @pad_c1_argument(%x: tensor<2x8xf16>) {
  // expected-error @+1 {{C1: input must be a constant that fits in}}
  %y = vlm.pad %x : (tensor<2x8xf16>) -> tensor<4x8xf16>
  return
}

// -----

func.func @pad_c1_smaller() {
  %w = vlm.weight "w" : tensor<2x8xf16>
  // expected-error @+1 {{C1: input must be a constant that fits in}}
  %y = vlm.pad %w : (tensor<2x8xf16>) -> tensor<4x7xf16>
  return
}

// -----

func.func @pad_c1_rank() {
  %w = vlm.weight "w" : tensor<8xf16>
  // expected-error @+1 {{C1: input must be a constant that fits in}}
  %y = vlm.pad %w : (tensor<8xf16>) -> tensor<8x8xf16>
  return
}

// -----

func.func @pad_c1_dynamic() {
  %w = vlm.weight "w" : tensor<2x8xf16>
  // expected-error @+1 {{C1: input must be a constant that fits in}}
  %y = vlm.pad %w : (tensor<2x8xf16>) -> tensor<?x8xf16>
  return
}

// -----

func.func @overlay_c1_constant(%x: tensor<?x8xf32>, %i: tensor<?xi32>) {
  %w = vlm.weight "w" : tensor<2x8xf32>
  // expected-error @+1 {{C1: source must not be constant}}
  %y = vlm.overlay add %x, %w, %i : (tensor<?x8xf32>, tensor<2x8xf32>, tensor<?xi32>) -> tensor<?x8xf32>
  return
}

// -----

func.func @overlay_c1_columns(%x: tensor<?x8xf32>, %s: tensor<2x4xf32>, %i: tensor<?xi32>) {
  // expected-error @+1 {{C1: source must have 8 columns}}
  %y = vlm.overlay add %x, %s, %i : (tensor<?x8xf32>, tensor<2x4xf32>, tensor<?xi32>) -> tensor<?x8xf32>
  return
}

// -----

func.func @overlay_c1_result(%x: tensor<?x8xf32>, %i: tensor<?xi32>) {
  // expected-error @+1 {{C1: the result must have the shape of}}
  %y = vlm.overlay replace %x, %x, %i : (tensor<?x8xf32>, tensor<?x8xf32>, tensor<?xi32>) -> tensor<?x4xf32>
  return
}

// -----

func.func @blend_rows_c1_result(%i: tensor<?x4xi32>, %f: tensor<?x4xf32>) {
  %t = vlm.weight "t" : tensor<2x8xf16>
  // expected-error @+1 {{C1: the result must have 8 columns}}
  %y = vlm.blend_rows %t, %i, %f : (tensor<2x8xf16>, tensor<?x4xi32>, tensor<?x4xf32>) -> tensor<?x4xf32>
  return
}

// -----

func.func @blend_rows_c2(%i: tensor<?x4xi32>, %f: tensor<?x2xf32>) {
  %t = vlm.weight "t" : tensor<2x8xf16>
  // expected-error @+1 {{C2: indices and weights must have one shape}}
  %y = vlm.blend_rows %t, %i, %f : (tensor<2x8xf16>, tensor<?x4xi32>, tensor<?x2xf32>) -> tensor<?x8xf32>
  return
}

// -----

func.func @join_rows_c1(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{C1: the result must have a multiple of the columns of}}
  %y = vlm.join_rows %x : (tensor<?x8xf32>) -> tensor<?x12xf32>
  return
}

// -----

func.func @layer_norm_c1_size(%x: tensor<?x8xf32>) {
  %g = vlm.weight "g" : tensor<4xf16>
  // expected-error @+1 {{C1: gain must be a constant with one entry for each column}}
  %y = vlm.layer_norm %x, %g {epsilon = 0.5 : f32} : (tensor<?x8xf32>, tensor<4xf16>) -> tensor<?x8xf32>
  return
}

// -----

func.func @layer_norm_c1_argument(%x: tensor<?x8xf32>, %g: tensor<8xf16>) {
  // expected-error @+1 {{C1: gain must be a constant with one entry for each column}}
  %y = vlm.layer_norm %x, %g {epsilon = 0.5 : f32} : (tensor<?x8xf32>, tensor<8xf16>) -> tensor<?x8xf32>
  return
}

// -----

func.func @layer_norm_c2(%x: tensor<?x8xf32>) {
  %g = vlm.weight "g" : tensor<8xf16>
  // expected-error @+1 {{C2: the result must have the shape of}}
  %y = vlm.layer_norm %x, %g {epsilon = 0.5 : f32} : (tensor<?x8xf32>, tensor<8xf16>) -> tensor<?x4xf32>
  return
}

// -----

func.func @kv_scratch_c1(%i: tensor<?xi32>) {
  // expected-error @+1 {{C1: the cache must have one layer, but has 2}}
  %y = vlm.kv_scratch %i : (tensor<?xi32>) -> !vlm.kv_cache<2, 2, 4, 64, f32>
  return
}

// -----

func.func @span_attention_c1_heads(%q: tensor<?x16xf32>, %c: !vlm.kv_cache<1, 2, 4, 64, f32>, %s: tensor<?x2xi32>) {
  // expected-error @+1 {{C1: the queries must have 8 columns}}
  %y = vlm.span_attention %q, %c, %s {longest = 0, scale = 1.0 : f32}
      : (tensor<?x16xf32>, !vlm.kv_cache<1, 2, 4, 64, f32>, tensor<?x2xi32>) -> tensor<?x16xf32>
  return
}

// -----

func.func @span_attention_c1_result(%q: tensor<?x8xf32>, %c: !vlm.kv_cache<1, 2, 4, 64, f32>, %s: tensor<?x2xi32>) {
  // expected-error @+1 {{C1: the result must have the shape of}}
  %y = vlm.span_attention %q, %c, %s {longest = 0, scale = 1.0 : f32}
      : (tensor<?x8xf32>, !vlm.kv_cache<1, 2, 4, 64, f32>, tensor<?x2xi32>) -> tensor<?x4xf32>
  return
}

// -----

func.func @span_attention_c2(%q: tensor<?x8xf32>, %c: !vlm.kv_cache<1, 2, 4, 64, f32>, %s: tensor<?x3xi32>) {
  // expected-error @+1 {{C2: spans must have 2 columns}}
  %y = vlm.span_attention %q, %c, %s {longest = 0, scale = 1.0 : f32}
      : (tensor<?x8xf32>, !vlm.kv_cache<1, 2, 4, 64, f32>, tensor<?x3xi32>) -> tensor<?x8xf32>
  return
}
