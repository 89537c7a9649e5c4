// RUN: vlm-opt %s --vlm-make-buckets='decode=1 short-context=128' | FileCheck %s --implicit-check-not=func.func

// CHECK: func.func @long_decode_1({{.*}}{context_tokens = 128 : i64, num_pages = 3 : i64
// CHECK: func.func @long_decode_long_1({{.*}}{num_pages = 3 : i64
// CHECK: func.func @long_decode_2({{.*}}{context_tokens = 128 : i64, num_pages = 6 : i64
// CHECK: func.func @long_decode_long_2({{.*}}{num_pages = 6 : i64
// CHECK: func.func @long_prefill_8({{.*}}{num_pages = 6 : i64
func.func @long(%cache: !vlm.kv_cache<1, 1, 16, 64, f32>)
    attributes {vlm.limits = {num_tokens = 8, num_sequences = 2, num_pages = 6, query_tokens = 8}} {
  return
}

// CHECK: func.func @short_decode_1({{.*}}{num_pages = 2 : i64
// CHECK: func.func @short_decode_2({{.*}}{num_pages = 4 : i64
// CHECK: func.func @short_prefill_8({{.*}}{num_pages = 4 : i64
func.func @short(%cache: !vlm.kv_cache<1, 1, 16, 64, f32>)
    attributes {vlm.limits = {num_tokens = 8, num_sequences = 2, num_pages = 4, query_tokens = 8}} {
  return
}
