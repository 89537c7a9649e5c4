#pragma once

#include "codegen/cuda/kernels/kv_cache.cuh"
#include "codegen/cuda/kernels/weights.cuh"

// What generated functors are made of. A functor is a region of a fusion, computed for one row and one pair of columns
// at a time. Its pairs form segments, each with its own code:
//
//   kSegments, Begin(s), End(s)        pairs between segments are padding
//   Fetched                            all that a pair loads
//   FetchEarly<s>(args, row, pair, f)  the loads that may come before WaitForEarlierSteps
//   Fetch<s>(args, row, pair, f)       the other loads
//   Square<s>(f, pair)                 the pair's share of a norm's sum of squares, if kReduces
//   Finish<s>(args, row, pair, f, anchor's pair, sum of squares)
//                                      stores the results, or for a prologue returns the pair
//
// Loads are apart from their uses so that a main loop can have many in flight.
namespace vlmc {

// Calls `visit(Int<s>)` for the pair's segment, if it has one.
template <typename Functor, int kSegment = 0, typename Visit>
void InSegment(int pair, Visit&& visit) {
  if (pair < Functor::End(kSegment)) {
    if (pair >= Functor::Begin(kSegment)) visit(Int<kSegment>{});
  } else if constexpr (kSegment + 1 < Functor::kSegments) {
    InSegment<Functor, kSegment + 1>(pair, visit);
  }
}

template <typename Functor, int kSegment, typename Args>
typename Functor::Fetched FetchAll(const Args& args, int row, int pair) {
  typename Functor::Fetched fetched;
  Functor::template FetchEarly<kSegment>(args, row, pair, fetched);
  Functor::template Fetch<kSegment>(args, row, pair, fetched);
  return fetched;
}

template <typename T>
Adjacent<T> LoadAdjacent(const T* from) {
  return *reinterpret_cast<const Adjacent<T>*>(from);
}

template <typename T>
void StoreAdjacent(T* to, float2 values) {
  *reinterpret_cast<Adjacent<T>*>(to) = Adjacent<T>::From(values);
}

template <typename T>
void Store(T* to, float value) {
  *to = FromFloat<T>(value);
}

// The ops of the `vlm` dialect, under their own names.
namespace op {

inline float sigmoid(float x) { return __fdividef(1, 1 + __expf(-x)); }
inline float silu(float x) { return x * sigmoid(x); }
inline float tanh(float x) { return tanhf(x); }
inline float relu(float x) { return x < 0 ? 0 : x; }
inline float exp(float x) { return expf(x); }
inline float neg(float x) { return -x; }

inline float add(float a, float b) { return a + b; }
inline float sub(float a, float b) { return a - b; }
inline float mul(float a, float b) { return a * b; }
inline float div(float a, float b) { return a / b; }
inline float max(float a, float b) { return fmaxf(a, b); }
inline float min(float a, float b) { return fminf(a, b); }

template <typename T>
float2 cast(float2 x) {
  return Adjacent<T>::From(x).Floats();
}

inline float2 rms_norm(float2 x, float2 gain, float mean_square, float epsilon) {
  const float scale = rsqrtf(mean_square + epsilon);
  return {x.x * scale * gain.x, x.y * scale * gain.y};
}

inline float2 rope(float2 x, float2 turn) { return {x.x * turn.x - x.y * turn.y, x.y * turn.x + x.x * turn.y}; }

inline float2 rope_table(int position, float frequency, float scale) {
  // Whole turns come off in double precision, so far positions are as accurate as near ones.
  const double turns = __fmul_rn(static_cast<float>(position), frequency) * 0.15915494309189535;
  float2 turn;
  sincospif(static_cast<float>(2 * (turns - rint(turns))), &turn.y, &turn.x);
  return {turn.x * scale, turn.y * scale};
}

inline int feed_tokens(int id, const int* samples, int words) {
  return id >= 0 ? id : ::max(0, samples[(-1 - id) * words]);
}

}  // namespace op
}  // namespace vlmc
