#pragma once

#include <gtest/gtest.h>

#include <array>
#include <cstddef>
#include <random>
#include <string>
#include <vector>

#include "codegen/element.h"
#include "hwy/targets.h"
#include "plan/cpu_layout.h"
#include "support/fp8.h"

namespace vlmc::cpu {

// The most that one f32 operation is off by, relative to its result.
inline constexpr double kRoundoff = 0x1p-24;

// Runs a test on each Highway target that is compiled in and that this processor has.
class EachTarget : public testing::TestWithParam<int64_t> {
 protected:
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

// NOLINTBEGIN(bugprone-macro-parentheses)
#define VLMC_ON_EACH_TARGET(Suite)                                                                 \
  using Suite = EachTarget;                                                                        \
  INSTANTIATE_TEST_SUITE_P(Targets, Suite, testing::ValuesIn(hwy::SupportedAndGeneratedTargets()), \
                           [](const auto& target) { return std::string(hwy::TargetName(target.param)); })
// NOLINTEND(bugprone-macro-parentheses)

inline std::vector<float> Normal(int64_t count, unsigned seed, float deviation = 1) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal(0, deviation);
  std::vector<float> values(count);
  for (float& value : values) value = normal(random);
  return values;
}

inline Element ElementFor(Type type) {
  constexpr std::array kElements = {Element::kF32, Element::kF16, Element::kBf16,
                                    Element::kU8,  Element::kU4,  Element::kF8};
  return kElements[static_cast<int>(type)];
}

// Rounds `values` in place with the compiler's scalar code, and returns them as `type` stores them.
inline std::vector<std::byte> RoundTo(Type type, std::vector<float>& values) {
  std::vector<std::byte> stored(values.size() * BytesOf(type));
  ConvertFloats(Element::kF32, std::as_bytes(std::span(values)), ElementFor(type), stored);
  ConvertFloats(ElementFor(type), stored, Element::kF32, std::as_writable_bytes(std::span(values)));
  return stored;
}

// The scalar twin of one run of `vlm.round_to_fp8`.
inline void RoundRunToFp8(std::span<float> run) {
  float largest = 1e-30F;
  for (const float value : run) largest = std::max(largest, std::abs(value));
  const float scale = largest / kFp8Max;
  for (float& value : run) value = scale * FromFp8(ToFp8(value / scale));
}

}  // namespace vlmc::cpu
