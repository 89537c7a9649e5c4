// RUN: vlm-opt %s --vlm-infer-shapes | FileCheck %s

!tokens = tensor<?x8xf32, #vlm.rows<"tokens">>
!rows = tensor<?xi32, #vlm.rows<"rows">>
!any = tensor<?x8xf32>

// CHECK-LABEL: @rows_follow_the_activation
// CHECK-SAME: %arg0: tensor<?x8xf32, #vlm.rows<"tokens", 64>> {vlm.output = "hidden"}
// CHECK-SAME: %arg2: tensor<4x42xi32> {vlm.output = "samples"}
// CHECK-SAME: -> (tensor<?x2xf32, #vlm.rows<"rows", 4>> {vlm.output = "y"})
// CHECK: vlm.unary {{.*}} -> tensor<?x8xf32, #vlm.rows<"tokens", 64>>
// CHECK: vlm.feed_tokens {{.*}} -> tensor<?xi32, #vlm.rows<"rows", 4>>
// CHECK: vlm.gather {{.*}} -> tensor<?x8xf32, #vlm.rows<"rows", 4>>
// CHECK: vlm.cast {{.*}} -> tensor<2x8xf32>{{$}}
// CHECK: vlm.matmul {{.*}} -> tensor<?x2xf32, #vlm.rows<"rows", 4>>
func.func @rows_follow_the_activation(%x: !tokens {vlm.output = "hidden"}, %i: !rows {vlm.input = "i"},
                                      %samples: tensor<4x42xi32> {vlm.output = "samples"})
    -> (tensor<?x2xf32> {vlm.output = "y"}) attributes {vlm.limits = {tokens = 64, rows = 4}} {
  %a = vlm.unary relu %x : (!tokens) -> !any
  %fed = vlm.feed_tokens %i, %samples : (!rows, tensor<4x42xi32>) -> tensor<?xi32>
  %b = vlm.gather %a, %fed : (!any, tensor<?xi32>) -> !any
  %stored = vlm.weight "w" : tensor<2x8xf16>
  %w = vlm.cast %stored : (tensor<2x8xf16>) -> tensor<2x8xf32>
  %y = vlm.matmul %b, %w : (!any, tensor<2x8xf32>) -> tensor<?x2xf32>
  return %y : tensor<?x2xf32>
}

!stale = tensor<?x8xf32, #vlm.rows<"tokens", 64>>

// CHECK-LABEL: @old_bounds_are_replaced
// CHECK-NEXT: vlm.unary {{.*}} (tensor<?x8xf32, #vlm.rows<"tokens", 2>>) -> tensor<?x8xf32, #vlm.rows<"tokens", 2>>
func.func @old_bounds_are_replaced(%x: !stale {vlm.input = "x"}) -> (!stale {vlm.output = "y"})
    attributes {vlm.limits = {tokens = 2}} {
  %y = vlm.unary relu %x : (!stale) -> !stale
  return %y : !stale
}

!picks = tensor<?x2xi32, #vlm.rows<"patches">>
!factors = tensor<?x2xf32, #vlm.rows<"patches">>
!joined = tensor<?x32xf32, #vlm.rows<"tokens">>

// CHECK-LABEL: @joined_rows_have_their_own_symbol
// CHECK: vlm.blend_rows {{.*}} -> tensor<?x8xf32, #vlm.rows<"patches", 12>>
// CHECK: vlm.join_rows {{.*}} -> tensor<?x32xf32, #vlm.rows<"tokens", 3>>
// CHECK: vlm.unary {{.*}} -> tensor<?x32xf32, #vlm.rows<"tokens", 3>>
func.func @joined_rows_have_their_own_symbol(%i: !picks {vlm.input = "i"}, %f: !factors {vlm.input = "f"})
    attributes {vlm.limits = {patches = 12, tokens = 3}} {
  %table = vlm.weight "table" : tensor<9x8xf16>
  %a = vlm.blend_rows %table, %i, %f : (tensor<9x8xf16>, !picks, !factors) -> !any
  %b = vlm.join_rows %a : (!any) -> !joined
  %y = vlm.unary gelu %b : (!joined) -> tensor<?x32xf32>
  return
}

!ids = tensor<?xi32>

// CHECK-LABEL: @each_choice_of_an_expert_is_a_row
// CHECK: vlm.route {{.*}} -> (tensor<?xi32, #vlm.rows<"tokens" * 3, 15>>, tensor<?xi32, #vlm.rows<"tokens" * 3, 15>>,
// CHECK-SAME: tensor<?x3xi32, #vlm.rows<"tokens", 5>>, tensor<?x3xf32, #vlm.rows<"tokens", 5>>)
// CHECK: vlm.gather {{.*}} -> tensor<?x8xf32, #vlm.rows<"tokens" * 3, 15>>
// CHECK: vlm.matmul {{.*}} -> tensor<?x8xf32, #vlm.rows<"tokens" * 3, 15>>
// CHECK: vlm.blend_rows {{.*}} -> tensor<?x8xf32, #vlm.rows<"tokens", 5>>
func.func @each_choice_of_an_expert_is_a_row(%x: !tokens {vlm.input = "x"}) attributes {vlm.limits = {tokens = 5}} {
  %tokens, %experts, %rows, %weights = vlm.route %x {renormalize = true}
      : (!tokens) -> (!ids, !ids, tensor<?x3xi32>, tensor<?x3xf32>)
  %w = vlm.weight "w" : tensor<64x8xf32>
  %a = vlm.gather %x, %tokens : (!tokens, !ids) -> !any
  %b = vlm.matmul %a, %w, %experts : (!any, tensor<64x8xf32>, !ids) -> !any
  %y = vlm.blend_rows %b, %rows, %weights : (!any, tensor<?x3xi32>, tensor<?x3xf32>) -> !any
  return
}
