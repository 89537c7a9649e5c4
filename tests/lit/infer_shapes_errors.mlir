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

// expected-error @+1 {{expected a body of one block}}
func.func private @declaration()
