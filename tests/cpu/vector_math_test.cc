#include "runtime/cpu/vector_math.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>
#include <numeric>

#include "tests/cpu/fixtures.h"

namespace vlmc::cpu {
namespace {

VLMC_ON_EACH_TARGET(VectorMathTest);

// Around the edges of vectors of 4, 8 and 16 lanes.
constexpr std::array kLengths = {1, 3, 4, 7, 9, 16, 17, 31, 48, 101};
// Follows each result, where no kernel may write.
constexpr float kGuard = 12345;

TEST_P(VectorMathTest, ConvertsLikeScalarCode) {
  for (const Type type : {Type::kF32, Type::kF16, Type::kBf16}) {
    for (const int length : kLengths) {
      std::vector<float> input = Normal(length, 1);
      // Ties for bf16 and f16, an f16 subnormal, and an f16 overflow.
      constexpr std::array kEdges = {1 + 0x1p-8F, 1 + 0x3p-8F, 1 + 0x1p-11F, 1 + 0x3p-11F, 3e-6F, 1e5F, -INFINITY};
      std::copy_n(kEdges.begin(), std::min<int>(length, kEdges.size()), input.rbegin());
      std::vector<float> rounded = input;
      std::vector<std::byte> expected = RoundTo(type, rounded);
      expected.push_back(std::byte{7});
      std::vector<std::byte> stored(expected.size(), std::byte{7});
      FromFloats(input, type, stored.data());
      EXPECT_EQ(stored, expected);
      ToFloats(type, stored.data(), input);
      EXPECT_EQ(input, rounded);
    }
  }
}

TEST_P(VectorMathTest, WidensEveryFp8Code) {
  std::vector<uint8_t> codes(256);
  std::ranges::iota(codes, 0);
  std::vector<float> values(codes.size());
  ToFloats(Type::kF8, std::as_bytes(std::span(codes)).data(), values);
  for (const uint8_t code : codes) {
    EXPECT_THAT(values[code], testing::NanSensitiveFloatNear(FromFp8(code), 0)) << int{code};
    EXPECT_EQ(std::signbit(values[code]), code >= 0x80);
  }
}

// Each tie between two codes and its neighbours, then what lies beyond the codes.
std::vector<float> Fp8Edges() {
  std::vector<float> edges = {0, 1e-40F, 464, 465, 1e30F, INFINITY, NAN};
  for (uint8_t code = 0; code < 0x7E; ++code) {
    const float tie = (FromFp8(code) + FromFp8(code + 1)) / 2;
    edges.append_range(std::array{std::nextafter(tie, 0.0F), tie, std::nextafter(tie, kFp8Max)});
  }
  return edges;
}

TEST_P(VectorMathTest, QuantizesByATrueDivision) {
  // The last two have inexact reciprocals, which would move some of the ties.
  for (const float scale : {1.0F, -1.0F, 0.37F, 41.0F}) {
    std::vector<float> input = Fp8Edges();
    for (float& value : input) value *= std::abs(scale);
    std::vector<std::byte> expected;
    for (const float value : input) expected.push_back(std::byte{ToFp8(value / scale)});
    expected.push_back(std::byte{7});
    std::vector<std::byte> stored(expected.size(), std::byte{7});
    Quantize(input, scale, stored.data());
    EXPECT_EQ(stored, expected) << scale;
  }
}

TEST_P(VectorMathTest, RoundsToFp8LikeScalarCode) {
  for (const float deviation : {3.0F, 1e-33F}) {
    for (const int length : kLengths) {
      std::vector<float> expected = Normal(length, 5, deviation);
      std::vector<float> result(length + 1, kGuard);
      RoundToFp8(expected, result.data());
      RoundRunToFp8(expected);
      expected.push_back(kGuard);
      EXPECT_EQ(result, expected);
    }
  }
  std::vector<float> zeros_and_nan = {0, 0, NAN};
  RoundToFp8(std::span(zeros_and_nan).first(2), zeros_and_nan.data());
  EXPECT_EQ(zeros_and_nan[0], 0);
  RoundToFp8(zeros_and_nan, zeros_and_nan.data());
  EXPECT_TRUE(std::isnan(zeros_and_nan[2]));
}

TEST_P(VectorMathTest, UnaryMatchesItsFormula) {
  const std::vector<std::pair<UnaryKind, std::function<double(double)>>> twins = {
      {UnaryKind::kSilu, [](double x) { return x / (1 + std::exp(-x)); }},
      {UnaryKind::kSigmoid, [](double x) { return 1 / (1 + std::exp(-x)); }},
      {UnaryKind::kTanh, [](double x) { return std::tanh(x); }},
      {UnaryKind::kRelu, [](double x) { return std::max(x, 0.0); }},
      {UnaryKind::kExp, [](double x) { return std::exp(x); }},
      {UnaryKind::kNeg, [](double x) { return -x; }},
      {UnaryKind::kIdentity, [](double x) { return x; }}};
  for (const auto& [kind, twin] : twins) {
    for (const int length : kLengths) {
      const std::vector<float> input = Normal(length, 2, 6);
      std::vector<float> result(length + 1, kGuard);
      Unary(kind, input, result.data());
      EXPECT_EQ(result.back(), kGuard);
      // Highway's worst function here, tanh, is within 4 units in the last place, and a unit is two roundoffs.
      for (int index = 0; index < length; ++index) {
        EXPECT_NEAR(result[index], twin(input[index]), 8 * kRoundoff * std::abs(twin(input[index])));
      }
    }
    std::vector<float> extremes = {1e4F, -1e4F, NAN};
    Unary(kind, extremes, extremes.data());
    EXPECT_FLOAT_EQ(extremes[0], static_cast<float>(twin(1e4)));
    EXPECT_FLOAT_EQ(extremes[1], static_cast<float>(twin(-1e4)));
    EXPECT_TRUE(std::isnan(extremes[2]));
  }
}

TEST_P(VectorMathTest, WidensEveryByteExactly) {
  std::array<uint8_t, 256> bytes;
  std::iota(bytes.rbegin(), bytes.rend(), 0);
  for (const int length : {1, 7, 17, 256}) {
    std::vector<float> result(length);
    ToFloats(Type::kU8, reinterpret_cast<const std::byte*>(bytes.data()), result);
    EXPECT_TRUE(std::ranges::equal(result, std::span(bytes).first(length)));
  }
}

TEST_P(VectorMathTest, EachGeluMatchesItsFormula) {
  // What each one multiplies its input by.
  const std::vector<std::pair<UnaryKind, std::function<double(double)>>> twins = {
      {UnaryKind::kGelu, [](double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }},
      {UnaryKind::kGeluTanh,
       [](double x) { return (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2; }},
      {UnaryKind::kQuickGelu, [](double x) { return 1 / (1 + std::exp(-1.702 * x)); }}};
  std::vector<float> input = Normal(1001, 10, 3);
  input.insert(input.end(), {0, 1e20F, -1e20F, NAN});
  for (const auto& [kind, factor] : twins) {
    std::vector<float> result(input.size());
    Unary(kind, input, result.data());
    EXPECT_TRUE(std::isnan(result.back()));
    // The factor is at most 1, and takes about eight operations.
    for (size_t index = 0; index + 1 < input.size(); ++index) {
      EXPECT_NEAR(result[index], input[index] * factor(input[index]), 8 * kRoundoff * std::abs(input[index]));
    }
  }
}

TEST_P(VectorMathTest, CentresAndAddsLikeScalarCode) {
  for (const int length : kLengths) {
    const std::vector<float> input = Normal(length, 11);
    const double mean = std::accumulate(input.begin(), input.end(), 0.0) / length;
    const double largest = std::abs(std::ranges::max(input, {}, [](float x) { return std::abs(x); }));
    std::vector<float> result(length + 1, kGuard);
    Centre(input, result.data());
    AddScaled(input, 2, result.data());
    EXPECT_EQ(result.back(), kGuard);
    // A roundoff for each term of the mean, and for results of up to two and four times the input.
    for (int index = 0; index < length; ++index) {
      EXPECT_NEAR(result[index], 3.0 * input[index] - mean, (length + 6) * kRoundoff * largest);
    }
  }
}

TEST_P(VectorMathTest, BinaryIsExact) {
  for (const int length : kLengths) {
    const std::vector<float> lhs = Normal(length, 3);
    const std::vector<float> rhs = Normal(length, 4);
    for (int kind = 0; kind <= static_cast<int>(BinaryKind::kMin); ++kind) {
      std::vector<float> expected(length + 1, kGuard);
      std::vector<float> result = expected;
      std::ranges::transform(lhs, rhs, expected.begin(), [kind](float a, float b) {
        return std::array{a + b, a - b, a * b, a / b, std::max(a, b), std::min(a, b)}[kind];
      });
      Binary(static_cast<BinaryKind>(kind), lhs, rhs.data(), result.data());
      EXPECT_EQ(result, expected);
    }
  }
}

TEST_P(VectorMathTest, RmsNormMatchesItsFormula) {
  constexpr float kEpsilon = 0.25;
  for (const int length : kLengths) {
    const std::vector<float> input = Normal(length, 5);
    const std::vector<float> gain = Normal(length, 6);
    std::vector<float> result(length + 1, kGuard);
    RmsNorm(input, gain.data(), kEpsilon, result.data());
    EXPECT_EQ(result.back(), kGuard);
    double squares = 0;
    for (const double x : input) squares += x * x;
    for (int index = 0; index < length; ++index) {
      const double expected = input[index] / std::sqrt(squares / length + kEpsilon) * gain[index];
      // A roundoff for each term of the sum, and for the six operations after it.
      EXPECT_NEAR(result[index], expected, (length + 6) * kRoundoff * std::abs(expected));
    }
  }
}

TEST_P(VectorMathTest, RopeRotatesEachPair) {
  for (const int64_t half : kLengths) {
    const std::vector<float> head = Normal(2 * half, 7);
    const std::vector<float> table = Normal(2 * half, 8);
    std::vector<float> result(2 * half + 1, kGuard);
    Rope(head, table.data(), result.data());
    EXPECT_EQ(result.back(), kGuard);
    for (int64_t index = 0; index < half; ++index) {
      const double a = head[index];
      const double b = head[half + index];
      const double cosine = table[2 * index];
      const double sine = table[2 * index + 1];
      // Each product rounds, and so does their sum.
      const double tolerance = 2 * kRoundoff * std::hypot(a, b) * std::hypot(cosine, sine);
      EXPECT_NEAR(result[index], a * cosine - b * sine, tolerance);
      EXPECT_NEAR(result[half + index], b * cosine + a * sine, tolerance);
    }
  }
}

TEST_P(VectorMathTest, FindsTheLargestOfNegativeValuesAndNoticesNan) {
  for (const int length : kLengths) {
    for (int place = 0; place < length; ++place) {
      std::vector<float> input(length, -9);
      input[place] = input.back() = -2;
      EXPECT_EQ(Largest(input), -2);
      EXPECT_EQ(IndexOf(input, -2), place);
      input[place] = NAN;
      EXPECT_TRUE(std::isnan(Largest(input)));
    }
  }
}

TEST_P(VectorMathTest, SoftmaxWeightsMatchTheirFormula) {
  for (const int length : kLengths) {
    std::vector<float> input = Normal(length, 9);
    input.push_back(-INFINITY);
    const float largest = std::ranges::max(input);
    std::vector<float> weights(input.size());
    const double total = SoftmaxWeights(input, largest, 0.5, weights.data());
    double expected_total = 0;
    for (size_t index = 0; index < input.size(); ++index) {
      EXPECT_FLOAT_EQ(weights[index], std::exp((input[index] - largest) * 2));
      expected_total += weights[index];
    }
    EXPECT_NEAR(total, expected_total, length * 0x1p-53 * expected_total);  // A sum of doubles, in another order.
  }
}

}  // namespace
}  // namespace vlmc::cpu
