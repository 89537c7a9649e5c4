#include "runtime/cpu/vector_math.h"

#include <cmath>
#include <limits>
#include <numbers>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/vector_math.cc"
#include "hwy/foreach_target.h"

#include "hwy/contrib/algo/find-inl.h"
#include "runtime/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace vlmc::cpu::HWY_NAMESPACE {
namespace {

void ToFloats(Type type, const std::byte* input, std::span<float> result) {
  const auto widen = [&]<typename T>(T) {
    ForVectors(result.size(), [&](int64_t index, int64_t count) {
      StoreFloats(LoadFloats(reinterpret_cast<const T*>(input) + index, count), &result[index], count);
    });
  };
  type == Type::kU8 ? widen(uint8_t{}) : WithFloatOrFp8Type(type, widen);
}

void FromFloats(std::span<const float> input, Type type, std::byte* result) {
  WithFloatOrFp8Type(type, [&]<typename T>(T) {
    ForVectors(input.size(), [&](int64_t index, int64_t count) {
      StoreFloats(LoadFloats(&input[index], count), reinterpret_cast<T*>(result) + index, count);
    });
  });
}

void Quantize(std::span<const float> input, float scale, std::byte* result) {
  ForVectors(input.size(), [&](int64_t index, int64_t count) {
    const Floats scaled = hn::Div(LoadFloats(&input[index], count), hn::Set(kFloats, scale));
    StoreFloats(scaled, reinterpret_cast<Fp8*>(result) + index, count);
  });
}

void RoundToFp8(std::span<const float> input, float* result) {
  Floats largest = hn::Set(kFloats, 1e-30F);
  ForVectors(input.size(), [&](int64_t index, int64_t count) {
    largest = hn::Max(largest, hn::Abs(LoadFloats(&input[index], count)));
  });
  const Floats scale = hn::Set(kFloats, hn::ReduceMax(kFloats, largest) / kFp8Max);
  ForVectors(input.size(), [&](int64_t index, int64_t count) {
    const Floats rounded = Widen(NarrowToFp8(hn::Div(LoadFloats(&input[index], count), scale)));
    StoreFloats(hn::Mul(rounded, scale), result + index, count);
  });
}

// x * sigmoid(gate).
HWY_INLINE Floats Gated(Floats x, Floats gate) {
  return hn::Div(x, hn::Add(hn::Set(kFloats, 1.0F), Exponential(hn::Neg(gate))));
}

// With the normal distribution's tail from Abramowitz and Stegun's 26.2.17, which is within 7.5e-8.
HWY_INLINE Floats Gelu(Floats x) {
  const Floats one = hn::Set(kFloats, 1.0F);
  const Floats t = hn::Div(one, hn::MulAdd(hn::Abs(x), hn::Set(kFloats, 0.2316419F), one));
  Floats series = hn::Zero(kFloats);
  for (const float coefficient : {1.330274429F, -1.821255978F, 1.781477937F, -0.356563782F, 0.319381530F}) {
    series = hn::Mul(hn::Add(series, hn::Set(kFloats, coefficient)), t);
  }
  const Floats density = hn::Mul(Exponential(hn::Mul(hn::Mul(x, x), hn::Set(kFloats, -0.5F))),
                                 hn::Set(kFloats, std::numbers::inv_sqrtpi_v<float> / std::numbers::sqrt2_v<float>));
  const Floats tail = hn::Mul(density, series);
  return hn::Mul(x, hn::IfThenElse(hn::IsNegative(x), tail, hn::Sub(one, tail)));
}

// (1 + tanh(y)) / 2 is sigmoid(2y).
HWY_INLINE Floats GeluTanh(Floats x) {
  constexpr float kSlope = 2 * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
  const Floats slope = hn::MulAdd(hn::Mul(x, x), hn::Set(kFloats, 0.044715F * kSlope), hn::Set(kFloats, kSlope));
  return Gated(x, hn::Mul(x, slope));
}

void Unary(UnaryKind kind, std::span<const float> input, float* result) {
  const auto map = [&](auto function) {
    ForVectors(input.size(), [&](int64_t index, int64_t count) {
      StoreFloats(function(LoadFloats(&input[index], count)), result + index, count);
    });
  };
  const Floats one = hn::Set(kFloats, 1.0F);
  switch (kind) {
    case UnaryKind::kSilu:
      return map([](Floats x) { return Gated(x, x); });
    case UnaryKind::kSigmoid:
      return map([one](Floats x) { return Gated(one, x); });
    case UnaryKind::kTanh:
      return map([](Floats x) { return hn::IfThenElse(hn::IsNaN(x), x, hn::Tanh(kFloats, x)); });
    case UnaryKind::kRelu:
      return map([](Floats x) { return hn::IfThenZeroElse(hn::Lt(x, hn::Zero(kFloats)), x); });
    case UnaryKind::kExp:
      return map([](Floats x) { return Exponential(x); });
    case UnaryKind::kNeg:
      return map([](Floats x) { return hn::Neg(x); });
    case UnaryKind::kIdentity:
      return map([](Floats x) { return x; });
    case UnaryKind::kGelu:
      return map([](Floats x) { return Gelu(x); });
    case UnaryKind::kGeluTanh:
      return map([](Floats x) { return GeluTanh(x); });
    case UnaryKind::kQuickGelu:
      return map([](Floats x) { return Gated(x, hn::Mul(x, hn::Set(kFloats, 1.702F))); });
  }
}

void Binary(BinaryKind kind, std::span<const float> lhs, const float* rhs, float* result) {
  const auto map = [&](auto function) {
    ForVectors(lhs.size(), [&](int64_t index, int64_t count) {
      StoreFloats(function(LoadFloats(&lhs[index], count), LoadFloats(rhs + index, count)), result + index, count);
    });
  };
  switch (kind) {
    case BinaryKind::kAdd:
      return map([](Floats a, Floats b) { return hn::Add(a, b); });
    case BinaryKind::kSub:
      return map([](Floats a, Floats b) { return hn::Sub(a, b); });
    case BinaryKind::kMul:
      return map([](Floats a, Floats b) { return hn::Mul(a, b); });
    case BinaryKind::kDiv:
      return map([](Floats a, Floats b) { return hn::Div(a, b); });
    case BinaryKind::kMax:
      return map([](Floats a, Floats b) { return hn::Max(a, b); });
    case BinaryKind::kMin:
      return map([](Floats a, Floats b) { return hn::Min(a, b); });
  }
}

void Scale(std::span<const float> input, float factor, float* result) {
  ForVectors(input.size(), [&](int64_t index, int64_t count) {
    StoreFloats(hn::Mul(LoadFloats(&input[index], count), hn::Set(kFloats, factor)), result + index, count);
  });
}

void AddScaled(std::span<const float> input, float factor, float* sums) {
  ForVectors(input.size(), [&](int64_t index, int64_t count) {
    const Floats x = LoadFloats(&input[index], count);
    StoreFloats(hn::MulAdd(x, hn::Set(kFloats, factor), LoadFloats(sums + index, count)), sums + index, count);
  });
}

void Centre(std::span<const float> input, float* result) {
  Floats sum = hn::Zero(kFloats);
  ForVectors(input.size(), [&](int64_t index, int64_t count) { sum = hn::Add(sum, LoadFloats(&input[index], count)); });
  const Floats mean = hn::Set(kFloats, hn::ReduceSum(kFloats, sum) / static_cast<float>(input.size()));
  ForVectors(input.size(), [&](int64_t index, int64_t count) {
    StoreFloats(hn::Sub(LoadFloats(&input[index], count), mean), result + index, count);
  });
}

void RmsNorm(std::span<const float> input, const float* gain, float epsilon, float* result) {
  Floats squares = hn::Zero(kFloats);
  ForVectors(input.size(), [&](int64_t index, int64_t count) {
    const Floats x = LoadFloats(&input[index], count);
    squares = hn::MulAdd(x, x, squares);
  });
  const float mean = hn::ReduceSum(kFloats, squares) / static_cast<float>(input.size());
  const Floats scale = hn::Set(kFloats, 1 / std::sqrt(mean + epsilon));
  ForVectors(input.size(), [&](int64_t index, int64_t count) {
    const Floats normal = hn::Mul(LoadFloats(&input[index], count), scale);
    StoreFloats(hn::Mul(normal, LoadFloats(gain + index, count)), result + index, count);
  });
}

void Rope(std::span<const float> head, const float* table, float* result) {
  const size_t half = head.size() / 2;
  ForVectors(half, [&](int64_t index, int64_t count) {
    const float* const pairs = table + 2 * index;
    const Floats low = LoadFloats(pairs, 2 * count);
    const Floats high = 2 * count > kLanes ? LoadFloats(pairs + kLanes, 2 * count - kLanes) : low;
    const Floats cosine = hn::ConcatEven(kFloats, high, low);
    const Floats sine = hn::ConcatOdd(kFloats, high, low);
    const Floats a = LoadFloats(&head[index], count);
    const Floats b = LoadFloats(&head[half + index], count);
    StoreFloats(hn::NegMulAdd(b, sine, hn::Mul(a, cosine)), result + index, count);
    StoreFloats(hn::MulAdd(a, sine, hn::Mul(b, cosine)), result + half + index, count);
  });
}

float Largest(std::span<const float> input) {
  Floats largest = hn::Neg(hn::Inf(kFloats));
  auto unordered = hn::MaskFalse(kFloats);
  ForVectors(input.size(), [&](int64_t index, int64_t count) {
    const Floats x = LoadFloats(&input[index], count);
    unordered = hn::Or(unordered, hn::IsNaN(x));
    largest = hn::MaskedMaxOr(largest, hn::FirstN(kFloats, count), largest, x);
  });
  return hn::AllFalse(kFloats, unordered) ? hn::ReduceMax(kFloats, largest) : std::numeric_limits<float>::quiet_NaN();
}

size_t IndexOf(std::span<const float> input, float value) {
  return hn::Find(kFloats, value, input.data(), input.size());
}

double SoftmaxWeights(std::span<const float> input, float largest, float temperature, float* result) {
  // In f32 alone, the weights of unlikely tokens would vanish beside those of likely ones.
  const hn::Repartition<double, FloatTag> doubles;
  auto sum = hn::Zero(doubles);
  ForVectors(input.size(), [&](int64_t index, int64_t count) {
    const Floats gap = hn::Sub(LoadFloats(&input[index], count), hn::Set(kFloats, largest));
    const Floats weight =
        hn::IfThenElseZero(hn::FirstN(kFloats, count), Exponential(hn::Div(gap, hn::Set(kFloats, temperature))));
    StoreFloats(weight, result + index, count);
    sum = hn::Add(sum, hn::Add(hn::PromoteLowerTo(doubles, weight), hn::PromoteUpperTo(doubles, weight)));
  });
  return hn::ReduceSum(doubles, sum);
}

}  // namespace
}  // namespace vlmc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace vlmc::cpu {

HWY_EXPORT(ToFloats);
HWY_EXPORT(FromFloats);
HWY_EXPORT(Quantize);
HWY_EXPORT(RoundToFp8);
HWY_EXPORT(Unary);
HWY_EXPORT(Binary);
HWY_EXPORT(Scale);
HWY_EXPORT(AddScaled);
HWY_EXPORT(Centre);
HWY_EXPORT(RmsNorm);
HWY_EXPORT(Rope);
HWY_EXPORT(Largest);
HWY_EXPORT(IndexOf);
HWY_EXPORT(SoftmaxWeights);

void ToFloats(Type type, const std::byte* input, std::span<float> result) {
  HWY_DYNAMIC_DISPATCH(ToFloats)(type, input, result);
}
void FromFloats(std::span<const float> input, Type type, std::byte* result) {
  HWY_DYNAMIC_DISPATCH(FromFloats)(input, type, result);
}
void Quantize(std::span<const float> input, float scale, std::byte* result) {
  HWY_DYNAMIC_DISPATCH(Quantize)(input, scale, result);
}
void RoundToFp8(std::span<const float> input, float* result) { HWY_DYNAMIC_DISPATCH(RoundToFp8)(input, result); }
void Unary(UnaryKind kind, std::span<const float> input, float* result) {
  HWY_DYNAMIC_DISPATCH(Unary)(kind, input, result);
}
void Binary(BinaryKind kind, std::span<const float> lhs, const float* rhs, float* result) {
  HWY_DYNAMIC_DISPATCH(Binary)(kind, lhs, rhs, result);
}
void Scale(std::span<const float> input, float factor, float* result) {
  HWY_DYNAMIC_DISPATCH(Scale)(input, factor, result);
}
void AddScaled(std::span<const float> input, float factor, float* sums) {
  HWY_DYNAMIC_DISPATCH(AddScaled)(input, factor, sums);
}
void Centre(std::span<const float> input, float* result) { HWY_DYNAMIC_DISPATCH(Centre)(input, result); }
void RmsNorm(std::span<const float> input, const float* gain, float epsilon, float* result) {
  HWY_DYNAMIC_DISPATCH(RmsNorm)(input, gain, epsilon, result);
}
void Rope(std::span<const float> head, const float* table, float* result) {
  HWY_DYNAMIC_DISPATCH(Rope)(head, table, result);
}
float Largest(std::span<const float> input) { return HWY_DYNAMIC_DISPATCH(Largest)(input); }
size_t IndexOf(std::span<const float> input, float value) { return HWY_DYNAMIC_DISPATCH(IndexOf)(input, value); }
double SoftmaxWeights(std::span<const float> input, float largest, float temperature, float* result) {
  return HWY_DYNAMIC_DISPATCH(SoftmaxWeights)(input, largest, temperature, result);
}

}  // namespace vlmc::cpu
#endif
