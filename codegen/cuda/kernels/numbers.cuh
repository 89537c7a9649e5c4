#pragma once

// Scalar types and conversions. NVRTC has no standard headers, and CUDA's own would triple its time.
namespace vlmc {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using i64 = long long;

struct bf16 {
  u16 bits;
};
struct f16 {
  u16 bits;
};

struct fp8 {
  u8 bits;
};

template <typename A, typename B>
constexpr bool kSame = false;
template <typename A>
constexpr bool kSame<A, A> = true;

template <typename T>
concept Half = kSame<T, bf16> || kSame<T, f16>;

template <int kValue>
struct Int {
  static constexpr int value = kValue;
};

template <bool kFirst, typename A, typename B>
struct Choice {
  using Type = A;
};
template <typename A, typename B>
struct Choice<false, A, B> {
  using Type = B;
};
template <bool kFirst, typename A, typename B>
using Either = typename Choice<kFirst, A, B>::Type;

// A member that only some configurations have, and that takes a byte in the others. `[[no_unique_address]]` would save
// that, but with it NVRTC 13.0 can give a type one size in `sizeof` and another in arrays.
struct Absent {};
template <bool kPresent, typename T>
using Optional = Either<kPresent, T, Absent>;

constexpr int CeilDiv(int value, int divisor) { return (value + divisor - 1) / divisor; }
constexpr int Min(int a, int b) { return a < b ? a : b; }
constexpr int Max(int a, int b) { return a < b ? b : a; }

inline float Infinity() { return __uint_as_float(0x7F800000); }

inline float ToFloat(float value) { return value; }
inline float ToFloat(u8 value) { return value; }
inline float ToFloat(bf16 value) { return __uint_as_float(u32{value.bits} << 16); }
inline float ToFloat(f16 value) {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(value.bits));
  return result;
}

// Rounds to nearest even; `low` goes to the lower address.
template <Half T>
u32 Pack(float low, float high) {
  u32 bits;
  if constexpr (kSame<T, bf16>) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  }
  return bits;
}

// Two values as they were loaded. Converting them is left for later, since a warp stalls at the first use of a load.
template <typename T>
struct Loose {
  T x, y;
  float2 Floats() const { return {ToFloat(x), ToFloat(y)}; }
};

// The same for two neighbours that one access can move.
template <typename T>
struct Adjacent;

template <>
struct alignas(8) Adjacent<float> {
  float2 values;
  static Adjacent From(float2 values) { return {values}; }
  float2 Floats() const { return values; }
};

template <>
struct Adjacent<u8> {
  u16 bits;
  float2 Floats() const { return {ToFloat(static_cast<u8>(bits)), ToFloat(static_cast<u8>(bits >> 8))}; }
};

template <Half T>
struct Adjacent<T> {
  u32 bits;
  static Adjacent From(float2 values) { return {Pack<T>(values.x, values.y)}; }
  float2 Floats() const { return {ToFloat(T{static_cast<u16>(bits)}), ToFloat(T{static_cast<u16>(bits >> 16)})}; }
};

// Values round to nearest even, and stop at 448.
template <>
struct Adjacent<fp8> {
  u16 bits;
  static Adjacent From(float2 values) {
    u16 bits;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(bits) : "f"(values.y), "f"(values.x));
    return {bits};
  }
  Adjacent<f16> Halves() const {
    u32 halves;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(bits));
    return {halves};
  }
  float2 Floats() const { return Halves().Floats(); }
};

// Four FP8 values as two words of f16, exactly.
inline uint2 WidenFp8(u32 four) {
  Adjacent<fp8> low;
  Adjacent<fp8> high;
  asm("mov.b32 {%0, %1}, %2;" : "=h"(low.bits), "=h"(high.bits) : "r"(four));
  return {low.Halves().bits, high.Halves().bits};
}

inline float ToFloat(fp8 value) { return Adjacent<fp8>{value.bits}.Floats().x; }

template <typename T>
T FromFloat(float value) {
  if constexpr (Half<T>) {
    return T{static_cast<u16>(Pack<T>(value, 0))};
  } else if constexpr (kSame<T, fp8>) {
    return T{static_cast<u8>(Adjacent<T>::From({value, 0}).bits)};
  } else {
    return value;
  }
}

inline void Unpack(uint4 words, u32* to) {
  to[0] = words.x;
  to[1] = words.y;
  to[2] = words.z;
  to[3] = words.w;
}

// (a - b) * c on both halves.
template <Half T>
u32 SubtractAndScale(u32 a, u32 b, u32 c) {
  u32 result;
  if constexpr (kSame<T, bf16>) {
    asm("sub.bf16x2 %0, %1, %2;\nmul.bf16x2 %0, %0, %3;" : "=&r"(result) : "r"(a), "r"(b), "r"(c));
  } else {
    asm("sub.f16x2 %0, %1, %2;\nmul.f16x2 %0, %0, %3;" : "=&r"(result) : "r"(a), "r"(b), "r"(c));
  }
  return result;
}

// (value & mask) | bits in one instruction; the compiler makes two of it when both are literals.
inline u32 MaskAndSet(u32 value, u32 mask, u32 bits) {
  u32 result;
  asm("lop3.b32 %0, %1, %2, %3, 0xEA;" : "=r"(result) : "r"(value), "r"(mask), "r"(bits));
  return result;
}

// As an array index, a constant part of `row` becomes an instruction's offset. A product would cost four instructions.
template <i64 kStride, typename T>
T* InRow(T* base, int row) {
  return reinterpret_cast<T(*)[kStride]>(base)[row];
}

inline float Exp2(float value) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
  return result;
}

}  // namespace vlmc
