// RUN: vlm-opt %s --vlm-pick-index-width | FileCheck %s

!fits = tensor<?x65536xf32, #vlm.rows<"n", 32767>>
!narrow = tensor<?x8xf32, #vlm.rows<"n", 32768>>
!passes = tensor<?x65536xf32, #vlm.rows<"n", 32768>>

// CHECK-LABEL: @just_fits
// CHECK-SAME: vlm.index_bits = 32
func.func @just_fits(%x: !fits) {
  return
}

// CHECK-LABEL: @large_argument
// CHECK-SAME: vlm.index_bits = 64
func.func @large_argument(%x: !passes) {
  return
}

// CHECK-LABEL: @large_result
// CHECK-SAME: vlm.index_bits = 64
func.func @large_result(%x: !narrow) {
  %w = vlm.weight "w" : tensor<65536x8xbf16>
  %y = vlm.matmul %x, %w : (!narrow, tensor<65536x8xbf16>) -> !passes
  return
}

// CHECK-LABEL: @large_weight_and_cache
// CHECK-SAME: vlm.index_bits = 32
func.func @large_weight_and_cache(%cache: !vlm.kv_cache<512, 512, 512, 64, bf16>) {
  %w = vlm.weight "w" : tensor<65536x65536xbf16>
  return
}
