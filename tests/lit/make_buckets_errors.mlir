// RUN: vlm-opt %s --vlm-make-buckets=decode=1 --verify-diagnostics

// expected-error @+1 {{@forward limits query_tokens, so it must limit num_sequences}}
func.func @forward() attributes {vlm.limits = {num_tokens = 64, query_tokens = 64}} {
  return
}
