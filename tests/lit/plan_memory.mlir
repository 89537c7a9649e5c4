// RUN: vlm-opt %s --plan-memory | FileCheck %s

// A step's output does not overlap its input, but may take the place of the input before that.
// CHECK-LABEL: @chain() attributes {plan.arena_bytes = 768 : i64}
// CHECK-NEXT: "a" bytes 300 at 0
// CHECK-NEXT: "b" bytes 1 at 512
// CHECK-NEXT: "c" bytes 512 at 0
func.func @chain() {
  %a = plan.buffer arena "a" bytes 300 at 0
  %b = plan.buffer arena "b" bytes 1 at 0
  %c = plan.buffer arena "c" bytes 512 at 0
  plan.launch "k" (%a, %b) {blocks = 1, cluster = 1, label = "", shared_bytes = 0, threads = 32}
  plan.host "K" (%b, %c) {integers = array<i64>, label = "", reals = array<f32>}
  return
}

// CHECK-LABEL: @live_between_its_steps() attributes {plan.arena_bytes = 1280 : i64}
// CHECK-NEXT: "early" bytes 256 at 0
// CHECK-NEXT: "residual" bytes 256 at 256
// CHECK-NEXT: "too_large_for_the_gap" bytes 512 at 512
// CHECK-NEXT: "fits_the_gap" bytes 256 at 0
// CHECK-NEXT: "last" bytes 256 at 1024
func.func @live_between_its_steps() {
  %a = plan.buffer arena "early" bytes 256 at 0
  %b = plan.buffer arena "residual" bytes 256 at 0
  %c = plan.buffer arena "too_large_for_the_gap" bytes 512 at 0
  %d = plan.buffer arena "fits_the_gap" bytes 256 at 0
  %e = plan.buffer arena "last" bytes 256 at 0
  plan.host "K" (%a, %b, %b) {integers = array<i64>, label = "", reals = array<f32>}
  plan.host "K" (%c, %d, %e) {integers = array<i64>, label = "", reals = array<f32>}
  plan.host "K" (%b) {integers = array<i64>, label = "", reals = array<f32>}
  return
}

// CHECK-LABEL: @other_spaces_and_unused_buffers() attributes {plan.arena_bytes = 0 : i64}
// CHECK-NEXT: plan.buffer weights "w" bytes 64 at 4096
// CHECK-NEXT: plan.host
func.func @other_spaces_and_unused_buffers() {
  %a = plan.buffer arena "unused" bytes 256 at 0
  %b = plan.buffer input "unused" bytes 4 at 0
  %w = plan.buffer weights "w" bytes 64 at 4096
  plan.host "K" (%w) {integers = array<i64>, label = "", reals = array<f32>}
  return
}
