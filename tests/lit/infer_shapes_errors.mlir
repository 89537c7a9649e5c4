// RUN: vlm-opt %s --vlm-infer-shapes --split-input-file --verify-diagnostics

!n = tensor<?x8xf32, #vlm.rows<"n">>
// expected-error @+1 {{@no_limits needs a vlm.limits dictionary}}
func.func @no_limits(%x: !n {vlm.input = "x"}) {
  return
}

// -----

!n = tensor<?x8xf32, #vlm.rows<"n">>
// expected-error @+1 {{argument 0 of @no_limit has 'n' rows, which need a positive limit in vlm.limits}}
func.func @no_limit(%x: !n {vlm.input = "x"}) attributes {vlm.limits = {m = 4}} {
  return
}

// -----

// expected-error @+1 {{has dynamic rows, so it needs a #vlm.rows encoding}}
func.func @no_symbol(%x: tensor<?x8xf32> {vlm.input = "x"}) attributes {vlm.limits = {n = 8, m = 4}} {
  return
}

// -----

!n = tensor<?x8xf32, #vlm.rows<"n">>
// expected-error @+1 {{argument 0 of @unnamed is not the KV cache, so it needs a name in vlm.input or vlm.output}}
func.func @unnamed(%x: !n) attributes {vlm.limits = {n = 8, m = 4}} {
  return
}

// -----

// expected-error @+1 {{must be a vector or a matrix with static columns}}
func.func @dynamic_columns(%x: tensor<4x?xf32> {vlm.input = "x"}) attributes {vlm.limits = {n = 8, m = 4}} {
  return
}

// -----

!n = tensor<?x8xf32, #vlm.rows<"n">>
!m = tensor<?x8xf32, #vlm.rows<"m">>
func.func @binary_rows(%x: !n {vlm.input = "x"}, %z: !m {vlm.input = "z"}) attributes {vlm.limits = {n = 8, m = 4}} {
  // expected-error @+1 {{needs operands with the same rows}}
  %y = vlm.binary add %x, %z : (!n, !m) -> !n
  return
}

// -----

!n = tensor<?x8xf32, #vlm.rows<"n">>
!m = tensor<?x8xf32, #vlm.rows<"m">>
func.func @rope_rows(%x: !n {vlm.input = "x"}, %z: !m {vlm.input = "z"}) attributes {vlm.limits = {n = 8, m = 4}} {
  // expected-error @+1 {{needs operands with the same rows}}
  %y = vlm.rope %x, %z : (!n, !m) -> !n
  return
}

// -----

!n = tensor<?x8xf32, #vlm.rows<"n">>
!cache = !vlm.kv_cache<2, 2, 4, 64, f32>
func.func @slot_rows(%x: !n {vlm.input = "x"}, %i: tensor<?xi32, #vlm.rows<"m">> {vlm.input = "i"}, %c: !cache)
    attributes {vlm.limits = {n = 8, m = 4}} {
  // expected-error @+1 {{needs operands with the same rows}}
  %y = vlm.kv_write key %c, %x, %i {layer = 0} : (!cache, !n, tensor<?xi32, #vlm.rows<"m">>) -> !cache
  return
}

// -----

!n = tensor<?x8xf32, #vlm.rows<"n">>
!m = tensor<?x8xf32, #vlm.rows<"m">>
func.func @declared_rows(%x: !n {vlm.input = "x"}) attributes {vlm.limits = {n = 8, m = 4}} {
  // expected-error @+1 {{needs a result with 'n' rows and static columns}}
  %y = vlm.unary neg %x : (!n) -> !m
  return
}

// -----

!n = tensor<?x8xf32, #vlm.rows<"n">>
func.func @static_result(%x: !n {vlm.input = "x"}) attributes {vlm.limits = {n = 8, m = 4}} {
  // expected-error @+1 {{needs a result with 'n' rows and static columns}}
  %y = vlm.slice %x {offset = 0} : (!n) -> tensor<8x4xf32>
  return
}

// -----

func.func @static_operand(%x: tensor<4x8xf32> {vlm.input = "x"}) attributes {vlm.limits = {n = 8, m = 4}} {
  // expected-error @+1 {{needs an operand with symbolic rows}}
  %y = vlm.unary neg %x : (tensor<4x8xf32>) -> tensor<4x8xf32>
  return
}

// -----

!n = tensor<?x8xf32, #vlm.rows<"n">>
func.func @fused(%x: !n {vlm.input = "x"}) attributes {vlm.limits = {n = 8, m = 4}} {
  // expected-error @+1 {{is not an unfused op of the vlm dialect}}
  %y = vlm.fusion -> !n epilogue { vlm.yield %x : !n }
  return
}

// -----

!n = tensor<?x8xf32, #vlm.rows<"n">>
// expected-error @+1 {{result 0 of @unnamed_result needs a name in vlm.output}}
func.func @unnamed_result(%x: !n {vlm.input = "x"}) -> (!n) attributes {vlm.limits = {n = 8, m = 4}} {
  %y = vlm.unary neg %x : (!n) -> !n
  return %y : !n
}

// -----

!n = tensor<?x8xf32, #vlm.rows<"n">>
// expected-error @+1 {{result 0 of @returns_argument is an argument}}
func.func @returns_argument(%x: !n {vlm.input = "x"}) -> (!n {vlm.output = "y"})
    attributes {vlm.limits = {n = 8, m = 4}} {
  return %x : !n
}

// -----

// expected-error @+1 {{result 0 of @returns_constant is a constant}}
func.func @returns_constant() -> (tensor<8xf32> {vlm.output = "y"}) attributes {vlm.limits = {n = 8, m = 4}} {
  %w = vlm.weight "w" : tensor<8xf32>
  return %w : tensor<8xf32>
}

// -----

!n = tensor<?x8xf32, #vlm.rows<"n">>
// expected-error @+1 {{result 1 of @returns_twice is returned twice}}
func.func @returns_twice(%x: !n {vlm.input = "x"}) -> (!n {vlm.output = "y"}, !n {vlm.output = "z"})
    attributes {vlm.limits = {n = 8, m = 4}} {
  %y = vlm.unary neg %x : (!n) -> !n
  return %y, %y : !n, !n
}

// -----

!n = tensor<?x8xf32, #vlm.rows<"n">>
func.func @join_without_symbol(%x: !n {vlm.input = "x"}) attributes {vlm.limits = {n = 8, m = 4}} {
  // expected-error @+1 {{needs a result with dynamic rows and a #vlm.rows encoding}}
  %y = vlm.join_rows %x : (!n) -> tensor<?x16xf32>
  return
}

// -----

!n = tensor<?x8xf32, #vlm.rows<"n">>
func.func @join_out_of_proportion(%x: !n {vlm.input = "x"}) attributes {vlm.limits = {n = 8, m = 4}} {
  // expected-error @+1 {{joins up to 8 rows in runs of 4, but the limit of 'm' in vlm.limits is 4}}
  %y = vlm.join_rows %x : (!n) -> tensor<?x32xf32, #vlm.rows<"m">>
  return
}

// -----

!n = tensor<?x8xf32, #vlm.rows<"n">>
!m = tensor<?x16xf32, #vlm.rows<"m">>
// expected-error @+1 {{result 0 of @returns_join is a view of joined rows}}
func.func @returns_join(%x: !n {vlm.input = "x"}) -> (!m {vlm.output = "y"}) attributes {vlm.limits = {n = 8, m = 4}} {
  %y = vlm.join_rows %x : (!n) -> !m
  return %y : !m
}

// -----

!n = tensor<?x8xf32, #vlm.rows<"n">>
!m = tensor<?xi32, #vlm.rows<"m">>
func.func @overlay_of_other_rows(%x: !n {vlm.input = "x"}, %i: !m {vlm.input = "i"})
    attributes {vlm.limits = {n = 8, m = 4}} {
  // expected-error @+1 {{needs operands with the same rows}}
  %y = vlm.overlay add %x, %x, %i : (!n, !n, !m) -> !n
  return
}

// -----

!n = tensor<?x2xi32, #vlm.rows<"n">>
!m = tensor<?x2xf32, #vlm.rows<"m">>
func.func @blend_of_other_rows(%i: !n {vlm.input = "i"}, %f: !m {vlm.input = "f"})
    attributes {vlm.limits = {n = 8, m = 4}} {
  %table = vlm.weight "table" : tensor<9x8xf16>
  // expected-error @+1 {{needs operands with the same rows}}
  %y = vlm.blend_rows %table, %i, %f : (tensor<9x8xf16>, !n, !m) -> tensor<?x8xf32>
  return
}

// -----

!n = tensor<?x8xf32, #vlm.rows<"n">>
!m = tensor<?x2xi32, #vlm.rows<"m">>
!cache = !vlm.kv_cache<1, 2, 4, 64, f32>
func.func @spans_of_other_rows(%q: !n {vlm.input = "q"}, %c: !cache, %s: !m {vlm.input = "s"})
    attributes {vlm.limits = {n = 8, m = 4}} {
  // expected-error @+1 {{needs operands with the same rows}}
  %y = vlm.span_attention %q, %c, %s {longest = 0, scale = 1.0 : f32} : (!n, !cache, !m) -> !n
  return
}

// -----

// expected-error @+1 {{expected a body of one block}}
func.func private @declaration()

// -----

!n = tensor<?x8xf32, #vlm.rows<"n">>
func.func @matmul_of_tokens_by_choices(%x: !n {vlm.input = "x"}) attributes {vlm.limits = {n = 8}} {
  %r:4 = vlm.route %x {renormalize = true} : (!n) -> (tensor<?xi32>, tensor<?xi32>, tensor<?x2xi32>, tensor<?x2xf32>)
  %w = vlm.weight "w" : tensor<64x8xf32>
  // expected-error @+1 {{needs operands with the same rows}}
  %y = vlm.matmul %x, %w, %r#1 : (!n, tensor<64x8xf32>, tensor<?xi32>) -> !n
  return
}

// -----

!n = tensor<?x8xf32, #vlm.rows<"n">>
func.func @quantize_of_tokens_by_choices(%x: !n {vlm.input = "x"}) attributes {vlm.limits = {n = 8}} {
  %r:4 = vlm.route %x {renormalize = true} : (!n) -> (tensor<?xi32>, tensor<?xi32>, tensor<?x2xi32>, tensor<?x2xf32>)
  %w = vlm.weight "w" : tensor<8xf32>
  // expected-error @+1 {{needs operands with the same rows}}
  %y = vlm.quantize %x, %w, %r#1 : (!n, tensor<8xf32>, tensor<?xi32>) -> tensor<?x8xf8E4M3FN>
  return
}

// -----

!n = tensor<?x8xf32, #vlm.rows<"n">>
func.func @permute_columns_of_tokens_by_choices(%x: !n {vlm.input = "x"}) attributes {vlm.limits = {n = 8}} {
  %r:4 = vlm.route %x {renormalize = true} : (!n) -> (tensor<?xi32>, tensor<?xi32>, tensor<?x2xi32>, tensor<?x2xf32>)
  %w = vlm.weight "w" : tensor<64xi32>
  // expected-error @+1 {{needs operands with the same rows}}
  %y = vlm.permute_columns %x, %w, %r#1 : (!n, tensor<64xi32>, tensor<?xi32>) -> !n
  return
}
