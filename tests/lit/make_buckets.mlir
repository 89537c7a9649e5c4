// RUN: vlm-opt %s --vlm-make-buckets='decode=1,4,16 prefill=2,32,64 patches=9,20,256' \
// RUN:   | FileCheck %s --implicit-check-not=func.func
// RUN: vlm-opt %s --vlm-make-buckets | FileCheck %s --check-prefix=ONE --implicit-check-not=func.func
// RUN: not vlm-opt %s --vlm-make-buckets=decode=0 2>&1 | FileCheck %s --check-prefix=BAD
// RUN: not vlm-opt %s --vlm-make-buckets=patches=0 2>&1 | FileCheck %s --check-prefix=BAD
// BAD: a bucket's size must be positive, but is 0

// CHECK: func.func @forward_decode_1() attributes {vlm.entry = "forward"
// CHECK-SAME: {num_pages = 10 : i64, num_sequences = 1 : i64, num_tokens = 1 : i64, query_tokens = 1 : i64}
// CHECK: func.func @forward_decode_4() attributes {vlm.entry = "forward"
// CHECK-SAME: {num_pages = 40 : i64, num_sequences = 4 : i64, num_tokens = 4 : i64, query_tokens = 1 : i64}
// CHECK: func.func @forward_decode_8() attributes {vlm.entry = "forward"
// CHECK-SAME: {num_pages = 80 : i64, num_sequences = 8 : i64, num_tokens = 8 : i64, query_tokens = 1 : i64}
// CHECK: func.func @forward_prefill_2() attributes {vlm.entry = "forward"
// CHECK-SAME: {num_pages = 20 : i64, num_sequences = 2 : i64, num_tokens = 2 : i64, query_tokens = 2 : i64}
// CHECK: func.func @forward_prefill_32() attributes {vlm.entry = "forward"
// CHECK-SAME: {num_pages = 80 : i64, num_sequences = 8 : i64, num_tokens = 32 : i64, query_tokens = 32 : i64}
// CHECK: func.func @forward_prefill_64() attributes {vlm.entry = "forward"
// CHECK-SAME: {num_pages = 80 : i64, num_sequences = 8 : i64, num_tokens = 64 : i64, query_tokens = 64 : i64}
// ONE: func.func @forward() attributes {vlm.entry = "forward"
// ONE-SAME: {num_pages = 80 : i64, num_sequences = 8 : i64, num_tokens = 64 : i64, query_tokens = 64 : i64}
func.func @forward() attributes {vlm.limits = {num_tokens = 64, num_sequences = 8, num_pages = 80, query_tokens = 64}} {
  return
}

// CHECK: func.func @few_decode_1()
// CHECK: func.func @few_decode_2()
// CHECK-SAME: {num_pages = 2 : i64, num_sequences = 2 : i64, num_tokens = 2 : i64, query_tokens = 1 : i64}
// CHECK: func.func @few_prefill_2()
// ONE: func.func @few()
func.func @few() attributes {vlm.limits = {num_tokens = 2, num_sequences = 8, num_pages = 8, query_tokens = 2}} {
  return
}

!tokens = tensor<?x8xf32, #vlm.rows<"num_tokens", 64>>
!indices = tensor<?xi32, #vlm.rows<"num_rows", 6>>
!rows = tensor<?x8xf32, #vlm.rows<"num_rows", 6>>

// CHECK: func.func @logits_1({{.*}}vlm.entry = "logits", vlm.limits = {num_rows = 1 : i64, num_tokens = 64 : i64}
// CHECK-NEXT: vlm.gather
// CHECK: func.func @logits_4_0({{.*}}vlm.entry = "logits", vlm.limits = {num_rows = 4 : i64, num_tokens = 64 : i64}
// CHECK: func.func @logits_6({{.*}}vlm.entry = "logits", vlm.limits = {num_rows = 6 : i64, num_tokens = 64 : i64}
// ONE: func.func @logits({{.*}}vlm.entry = "logits"
func.func @logits(%x: !tokens, %i: !indices) -> !rows attributes {vlm.limits = {num_tokens = 64, num_rows = 6}} {
  %y = vlm.gather %x, %i : (!tokens, !indices) -> !rows
  return %y : !rows
}

// It has no result to bucket on, and holds a name that a bucket would take.
// CHECK: func.func @logits_4() attributes {vlm.entry = "logits_4"
// ONE: func.func @logits_4()
func.func @logits_4() attributes {vlm.limits = {num_rows = 6}} {
  return
}

// Each bucket holds whole tokens, here of 9 patches.
// CHECK: func.func @vision_9({{.*}}vlm.entry = "vision", vlm.limits = {num_patches = 9 : i64, num_visual_tokens = 1 : i64}
// CHECK: func.func @vision_27({{.*}}{num_patches = 27 : i64, num_visual_tokens = 3 : i64}
// CHECK: func.func @vision_90({{.*}}{num_patches = 90 : i64, num_visual_tokens = 10 : i64}
// ONE: func.func @vision()
func.func @vision() attributes {vlm.limits = {num_patches = 90, num_visual_tokens = 10}} {
  return
}
