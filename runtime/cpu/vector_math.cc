#include "runtime/cpu/vector_math.h"

#include <cmath>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/vector_math.cc"
#include "hwy/foreach_target.h"

#include "hwy/contrib/algo/find-inl.h"
#include "runtime/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace vlmc::cpu::HWY_NAMESPACE {
namespace {

void ToFloats(Type type, const std::byte* input, std::span<float> result) {
  WithFloatType(type, [&]<typename T>(T) {
    ForVectors(result.size(), [&](int64_t index, int64_t count) {
      StoreFloats(LoadFloats(reinterpret_cast<const T*>(input) + index, count), &result[index], count);
    });
  });
}

void FromFloats(std::span<const float> input, Type type, std::byte* result) {
  WithFloatType(type, [&]<typename T>(T) {
    ForVectors(input.size(), [&](int64_t index, int64_t count) {
      StoreFloats(LoadFloats(&input[index], count), reinterpret_cast<T*>(result) + index, count);
    });
  });
}

void Unary(UnaryKind kind, std::span<const float> input, float* result) {
  const auto map = [&](auto function) {
    ForVectors(input.size(), [&](int64_t index, int64_t count) {
      [[clang::always_inline]] StoreFloats(function(LoadFloats(&input[index], count)), result + index, count);
    });
  };
  const Floats one = hn::Set(kFloats, 1.0F);
  switch (kind) {
    case UnaryKind::kSilu:
      return map([one](Floats x) { return hn::Div(x, hn::Add(one, Exponential(hn::Neg(x)))); });
    case UnaryKind::kSigmoid:
      return map([one](Floats x) { return hn::Div(one, hn::Add(one, Exponential(hn::Neg(x)))); });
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
HWY_EXPORT(Unary);
HWY_EXPORT(Binary);
HWY_EXPORT(Scale);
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
void Unary(UnaryKind kind, std::span<const float> input, float* result) {
  HWY_DYNAMIC_DISPATCH(Unary)(kind, input, result);
}
void Binary(BinaryKind kind, std::span<const float> lhs, const float* rhs, float* result) {
  HWY_DYNAMIC_DISPATCH(Binary)(kind, lhs, rhs, result);
}
void Scale(std::span<const float> input, float factor, float* result) {
  HWY_DYNAMIC_DISPATCH(Scale)(input, factor, result);
}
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
