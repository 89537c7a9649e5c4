// What the Highway kernels share. Included once for each target, after hwy/foreach_target.h.
#if defined(VLMC_CPU_SIMD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef VLMC_CPU_SIMD_INL_H
#undef VLMC_CPU_SIMD_INL_H
#else
#define VLMC_CPU_SIMD_INL_H
#endif

#include "hwy/contrib/math/math-inl.h"
#include "hwy/highway.h"
#include "plan/cpu_layout.h"
#include "support/fp8.h"

HWY_BEFORE_NAMESPACE();
namespace vlmc::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using Floats = hn::Vec<FloatTag>;
inline constexpr FloatTag kFloats;
inline constexpr int64_t kLanes = hn::MaxLanes(kFloats);
inline constexpr int64_t kCacheLineBytes = 64;
inline constexpr bool kHas32Registers = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM_A64;

// Highway has no FP8, and kernels no other use for signed bytes.
using Fp8 = int8_t;
inline constexpr hn::Rebind<Fp8, FloatTag> kFp8s;
inline constexpr hn::Rebind<int16_t, FloatTag> kF16Bits;
inline constexpr hn::Rebind<hwy::float16_t, FloatTag> kF16s;

// FP8 widens through f16, whose subnormals convert at full speed. An f16 with the same fields is this much smaller.
inline constexpr float kFp8OverF16 = 256;
// The bit of an f16's exponent that FP8 lacks.
inline constexpr int16_t kTopExponentBit = 0x4000;

// Puts the fields where an f16 has them, but leaves a copy of the sign in kTopExponentBit.
HWY_INLINE hn::Vec<decltype(kF16Bits)> AlignWithF16(hn::Vec<decltype(kFp8s)> values) {
  return hn::ShiftLeft<7>(hn::PromoteTo(kF16Bits, values));
}

// As the scalar ToFp8.
HWY_INLINE hn::Vec<decltype(kFp8s)> NarrowToFp8(Floats values) {
  const hn::RebindToUnsigned<FloatTag> words;
  const auto word = [&](uint32_t value) { return hn::Set(words, value); };
  const Floats magnitude = hn::Min(hn::Abs(values), hn::Set(kFloats, kFp8Max));
  const auto bits = hn::BitCast(words, magnitude);
  const auto below_half = hn::Add(word(0x7FFFF), hn::And(hn::ShiftRight<20>(bits), word(1)));
  const auto normal = hn::Sub(hn::ShiftRight<20>(hn::Add(bits, below_half)), word((127 - 7) * 8));
  const auto subnormal = hn::And(hn::BitCast(words, hn::Add(magnitude, hn::Set(kFloats, 0x1p14F))), word(0xF));
  auto code = hn::IfThenElse(hn::RebindMask(words, hn::Lt(magnitude, hn::Set(kFloats, 0x1p-6F))), subnormal, normal);
  code = hn::IfThenElse(hn::RebindMask(words, hn::IsNaN(values)), word(0x7F), code);
  code = hn::OrAnd(code, hn::ShiftRight<24>(hn::BitCast(words, values)), word(0x80));
  return hn::BitCast(kFp8s, hn::TruncateTo(hn::Rebind<uint8_t, FloatTag>(), code));
}

template <typename Narrow>
HWY_INLINE Floats Widen(Narrow values) {
  if constexpr (hwy::IsSame<hn::TFromV<Narrow>, float>()) {
    return values;
  } else if constexpr (hwy::IsSame<hn::TFromV<Narrow>, Fp8>()) {
    // Only the code of NaN carries into the sign's copy, so this clears that bit in a number and sets it in a NaN.
    const auto bits = AlignWithF16(values);
    const auto flip = hn::And(hn::Add(bits, hn::Set(kF16Bits, 0x80)), hn::Set(kF16Bits, kTopExponentBit));
    return hn::Mul(Widen(hn::BitCast(kF16s, hn::Xor(bits, flip))), hn::Set(kFloats, kFp8OverF16));
  } else if constexpr (hwy::IsSame<hn::TFromV<Narrow>, uint8_t>()) {
    return hn::ConvertTo(kFloats, hn::PromoteTo(hn::RebindToSigned<FloatTag>(), values));
  } else if constexpr (hwy::IsSame<hn::TFromV<Narrow>, hwy::float16_t>() && HWY_TARGET == HWY_SSE2) {
    // Highway's emulation reads the exponent of infinity and NaN as an ordinary one.
    const Floats wide = hn::PromoteTo(kFloats, values);
    return hn::IfThenElse(hn::Ge(hn::Abs(wide), hn::Set(kFloats, 0x1p16F)), hn::Or(wide, hn::Inf(kFloats)), wide);
  } else {
    return hn::PromoteTo(kFloats, values);
  }
}

template <typename T>
HWY_INLINE Floats LoadFloats(const T* from) {
  return Widen(hn::LoadU(hn::Rebind<T, FloatTag>(), from));
}

// Reads `count` elements at most, and gives zeros for the rest.
template <typename T>
HWY_INLINE Floats LoadFloats(const T* from, int64_t count) {
  return count >= kLanes ? LoadFloats(from) : Widen(hn::LoadN(hn::Rebind<T, FloatTag>(), from, count));
}

// Rounds to nearest even, and writes `count` elements at most.
template <typename T>
HWY_INLINE void StoreFloats(Floats values, T* to, int64_t count) {
  const hn::Rebind<T, FloatTag> tag;
  hn::Vec<decltype(tag)> narrow;
  if constexpr (hwy::IsSame<T, float>()) {
    narrow = values;
  } else if constexpr (hwy::IsSame<T, Fp8>()) {
    narrow = NarrowToFp8(values);
  } else {
    narrow = hn::DemoteTo(tag, values);
  }
  count >= kLanes ? hn::StoreU(narrow, tag, to) : hn::StoreN(narrow, tag, to, count);
}

// Calls `visit(index, count)` for each vector of a row. The count is a constant, except in the last call.
template <typename Visit>
HWY_INLINE HWY_FLATTEN void ForVectors(size_t size, Visit visit) {
  int64_t index = 0;
  for (; index + kLanes <= static_cast<int64_t>(size); index += kLanes) {
    visit(index, kLanes);
  }
  if (index < static_cast<int64_t>(size)) {
    visit(index, static_cast<int64_t>(size) - index);
  }
}

// Highway's Exp is undefined far above the point of overflow, and turns NaN into 0.
HWY_INLINE Floats Exponential(Floats x) {
  const Floats overflows = hn::Set(kFloats, 89.0F);
  return hn::IfThenElse(hn::IsNaN(x), x, hn::Exp(kFloats, hn::Min(x, overflows)));
}

// Calls `visit` with a value of the C++ type of a float type.
template <typename Visit>
HWY_INLINE auto WithFloatType(Type type, Visit visit) {
  if (type == Type::kF16) return visit(hwy::float16_t{});
  if (type == Type::kBf16) return visit(hwy::bfloat16_t{});
  return visit(0.0F);
}

template <typename Visit>
HWY_INLINE auto WithFloatOrFp8Type(Type type, Visit visit) {
  return type == Type::kF8 ? visit(Fp8{}) : WithFloatType(type, visit);
}

}  // namespace vlmc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
