// --quantization: rounds each group of a float matrix to the nearest of the levels that span its range and 0.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <ranges>

#include "compiler/checkpoint/checkpoint.h"
#include "compiler/checkpoint/unpack.h"
#include "hwy/highway.h"
#include "support/math.h"
#include "support/status.h"

namespace vlmc::checkpoint {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
constexpr hn::ScalableTag<float> kFloats;
constexpr hn::Rebind<uint8_t, decltype(kFloats)> kBytes;

struct Levels {
  hwy::float16_t scale;
  uint8_t zero;
};

Levels LevelsOf(std::span<const float> group, float top) {
  auto least = hn::Zero(kFloats);
  auto most = least;
  auto sum = least;
  for (size_t at = 0; at < group.size(); at += hn::Lanes(kFloats)) {
    const auto values = hn::LoadN(kFloats, &group[at], group.size() - at);
    least = hn::Min(least, values);
    most = hn::Max(most, values);
    sum = hn::Add(sum, values);
  }
  // A weight that is not finite must spoil the logits, and not pass as some level.
  if (!std::isfinite(hn::ReduceSum(kFloats, sum))) return {.scale = hwy::F16FromF32(NAN)};
  constexpr float kLeastScale = 0x1p-24F;
  const float low = hn::ReduceMin(kFloats, least);
  const hwy::float16_t scale = hwy::F16FromF32(std::max((hn::ReduceMax(kFloats, most) - low) / top, kLeastScale));
  return {scale, static_cast<uint8_t>(std::min(std::nearbyint(-low / hwy::F32FromF16(scale)), top))};
}

void Round(std::span<const float> group, Levels levels, float top, uint8_t* out) {
  const auto scale = hn::Set(kFloats, hwy::F32FromF16(levels.scale));
  for (size_t at = 0; at < group.size(); at += hn::Lanes(kFloats)) {
    const auto steps = hn::Round(hn::Div(hn::LoadN(kFloats, &group[at], group.size() - at), scale));
    const auto level = hn::Min(hn::Add(steps, hn::Set(kFloats, levels.zero)), hn::Set(kFloats, top));
    hn::StoreN(hn::DemoteTo(kBytes, hn::NearestInt(level)), kBytes, out + at, group.size() - at);
  }
}

// Nothing is kept between reads, so the values, the scales and the zeros each find a row's levels again.
Matrix Rounded(const Weight& floats, const GroupScheme& scheme, int64_t group_size) {
  const auto top = static_cast<float>((1 << scheme.bits) - 1);
  const auto reader = [&](auto write) {
    return [=](int64_t first, int64_t count, std::span<std::byte> out) {
      uint8_t* next = AsUnsigned(out);
      std::vector<float> row(floats.shape[1]);
      for (int64_t index = first; index < first + count; ++index) {
        ReadFloats(floats, index, row);
        for (const std::span<const float> group : std::span<const float>(row) | std::views::chunk(group_size)) {
          next += write(group, LevelsOf(group, top), next);
        }
      }
    };
  };
  const auto values = [top](std::span<const float> group, Levels levels, uint8_t* out) {
    Round(group, levels, top, out);
    return group.size();
  };
  const auto member = [](auto Levels::* field) {
    return [field](std::span<const float>, Levels levels, uint8_t* out) {
      std::memcpy(out, &(levels.*field), sizeof(levels.*field));
      return sizeof(levels.*field);
    };
  };
  const Shape per_group = {floats.shape[0], CeilDiv(floats.shape[1], group_size)};
  return {.values = {floats.key + " rounded", scheme.type(), floats.shape, reader(values)},
          .groups = Groups{.size = group_size,
                           .scales = {floats.key + " scales", Scalar::kF16, per_group, reader(member(&Levels::scale))},
                           .zeros = {floats.key + " zeros", scheme.type(), per_group, reader(member(&Levels::zero))}}};
}

class RoundedCheckpoint : public WrappedCheckpoint {
 public:
  RoundedCheckpoint(std::unique_ptr<Checkpoint> base, int64_t bits)
      : WrappedCheckpoint(std::move(base)), scheme_{.bits = bits} {}

  absl::StatusOr<Matrix> MatrixOf(const Module& module) override {
    ASSIGN_OR_RETURN(Matrix matrix, base().MatrixOf(module));
    if (matrix.groups) {
      return Invalid("--quantization is for float weights, but this checkpoint is ", base().Describe(),
                     "; leave it out");
    }
    if (module.in_tower || module.name == "lm_head") return matrix;
    return Rounded(matrix.values, scheme_, scheme_.GroupSizeFor(module));
  }

  std::string Describe() const override { return absl::StrCat(scheme_.Describe(), ", from ", base().Describe()); }

 private:
  GroupScheme scheme_;
};

}  // namespace

std::unique_ptr<Checkpoint> RoundWeights(std::unique_ptr<Checkpoint> base, int64_t bits) {
  return std::make_unique<RoundedCheckpoint>(std::move(base), bits);
}

}  // namespace vlmc::checkpoint
