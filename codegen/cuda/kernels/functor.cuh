#pragma once

#include "codegen/cuda/kernels/kv_cache.cuh"
#include "codegen/cuda/kernels/weights.cuh"

// What generated functors are made of. A functor is a region of a fusion, computed for one row and one pair of columns
// at a time. Its pairs form segments, each with its own code:
//
//   kSegments, Begin(s), End(s)        pairs between segments are padding
//   Fetched                            all that a pair loads
//   kRowRegisters                      what the part of that which differs from row to row takes
//   FetchEarly<s>(args, row, pair, f)  the loads that may come before WaitForEarlierSteps
//   Fetch<s>(args, row, pair, f)       the other loads
//   kNorm, NormInput<s>(f, pair)       the pair of values that a norm reads, where there is a norm
//   Finish<s>(args, row, pair, f, anchor's pair, the norm's sums, keep)
//                                      stores the results if `keep`, or for a prologue returns the pair
//
// Loads are apart from their uses so that a main loop can have many in flight.
namespace vlmc {

enum class Norm { kNone, kRms, kLayer };

// Over the columns that a norm covers. The squares are of deviations from the mean, which is 0 for an RMS norm.
struct NormSums {
  float values = 0;
  float squares = 0;
};

// A pair's share of those sums. The last pair of an odd row holds its last column twice.
template <typename Functor>
float NormShare(float2 values, int pair) {
  return values.x + (Functor::kNormSize % 2 == 1 && pair % CeilDiv(Functor::kNormSize, 2) == Functor::kNormSize / 2
                         ? 0
                         : values.y);
}

template <typename Functor, int kSegment>
float SquaresOf(const typename Functor::Fetched& fetched, int pair, float mean = 0) {
  const float2 values = Functor::template NormInput<kSegment>(fetched, pair);
  return NormShare<Functor>({(values.x - mean) * (values.x - mean), (values.y - mean) * (values.y - mean)}, pair);
}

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

// Predicated by hand: the compiler would branch around each store and all that it needs, so that none would overlap.
template <typename Value>
void StoreIf(bool keep, void* to, Value value) {
  const u64 address = __cvta_generic_to_global(to);
#define VLMC_STORE(type, operand, ...)                                                                  \
  asm volatile("{\n.reg .pred keep;\nsetp.ne.b32 keep, %0, 0;\n@keep st.global." type " [%1], " operand \
               ";\n}" ::"r"(int{keep}),                                                                 \
               "l"(address), __VA_ARGS__)
  if constexpr (sizeof value == 1) {
    VLMC_STORE("b8", "%2", "h"(u16{value.bits}));
  } else if constexpr (sizeof value == 2) {
    VLMC_STORE("b16", "%2", "h"(value.bits));
  } else if constexpr (kSame<Value, float>) {
    VLMC_STORE("f32", "%2", "f"(value));
  } else if constexpr (sizeof value == 4) {
    VLMC_STORE("b32", "%2", "r"(value.bits));
  } else {
    VLMC_STORE("v2.f32", "{%2, %3}", "f"(value.values.x), "f"(value.values.y));
  }
#undef VLMC_STORE
}

template <typename T>
void StoreAdjacent(bool keep, T* to, float2 values) {
  StoreIf(keep, to, Adjacent<T>::From(values));
}

template <typename T>
void Store(bool keep, T* to, float value) {
  StoreIf(keep, to, FromFloat<T>(value));
}

// The ops of the `vlm` dialect, under their own names.
namespace op {

inline float sigmoid(float x) { return __fdividef(1, 1 + __expf(-x)); }
inline float silu(float x) { return x * sigmoid(x); }
inline float tanh(float x) { return tanhf(x); }
inline float relu(float x) { return x < 0 ? 0 : x; }
inline float exp(float x) { return expf(x); }
inline float neg(float x) { return -x; }
inline float gelu(float x) { return 0.5F * x * (1 + erff(x * 0.70710678F)); }
// (1 + tanh(u)) / 2 is sigmoid(2u).
inline float gelu_tanh(float x) { return x * sigmoid(1.59576912F * x * (1 + 0.044715F * x * x)); }
inline float quick_gelu(float x) { return x * sigmoid(1.702F * x); }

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

// Without its rounding, which a store or a cast does. 16-bit inputs often land on ties, which a rough quotient would
// break the wrong way, so it is corrected once.
inline float quantize(float x, float scale) {
  const float inverse = __fdividef(1, scale);
  return fmaf(fmaf(-x * inverse, scale, x), inverse, x * inverse);
}
inline float2 quantize(float2 x, float2 scale) { return {quantize(x.x, scale.x), quantize(x.y, scale.y)}; }

inline float2 add_scaled(float2 x, float2 y, float scale) { return {fmaf(y.x, scale, x.x), fmaf(y.y, scale, x.y)}; }

// Either norm.
inline float2 norm(float2 x, float2 gain, NormSums sums, float inverse_size, float epsilon) {
  const float mean = sums.values * inverse_size;
  const float scale = rsqrtf(sums.squares * inverse_size + epsilon);
  return {(x.x - mean) * scale * gain.x, (x.y - mean) * scale * gain.y};
}

inline float2 rope(float2 x, float2 turn) { return {x.x * turn.x - x.y * turn.y, x.y * turn.x + x.x * turn.y}; }

inline float2 rope_table(int position, float frequency, float scale) {
  // The angle is an f32, as in transformers. Whole turns come off in double precision, which adds no error far out.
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
