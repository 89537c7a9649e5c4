// --quantization: rounds each group of a float matrix to the nearest of the integer levels that span its range and 0,
// or to FP8 with its largest magnitude at 448.
#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <ranges>

#include "compiler/checkpoint/checkpoint.h"
#include "compiler/checkpoint/fp8_matrix.h"
#include "compiler/checkpoint/unpack.h"
#include "hwy/highway.h"
#include "support/fp8.h"
#include "support/math.h"
#include "support/status.h"

namespace vlmc::checkpoint {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
constexpr hn::ScalableTag<float> kFloats;
constexpr hn::Rebind<uint8_t, decltype(kFloats)> kBytes;

struct Levels {
  float scale;
  uint8_t zero;
};

float TopOf(const GroupScheme& scheme) { return static_cast<float>((1 << scheme.bits) - 1); }

Levels LevelsOf(std::span<const float> group, const GroupScheme& scheme) {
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
  if (!std::isfinite(hn::ReduceSum(kFloats, sum))) return {.scale = NAN};
  const float low = hn::ReduceMin(kFloats, least);
  const float high = hn::ReduceMax(kFloats, most);
  if (scheme.fp8) return {.scale = std::max({-low, high, 1e-30F}) / kFp8Max};
  constexpr float kLeastHalf = 0x1p-24F;
  const float scale = hwy::F32FromF16(hwy::F16FromF32(std::max((high - low) / TopOf(scheme), kLeastHalf)));
  return {scale, static_cast<uint8_t>(std::min(std::nearbyint(-low / scale), TopOf(scheme)))};
}

void Round(std::span<const float> group, Levels levels, const GroupScheme& scheme, uint8_t* out) {
  if (scheme.fp8) {
    std::ranges::transform(group, out, [&](float value) { return ToFp8(value / levels.scale); });
    return;
  }
  const auto scale = hn::Set(kFloats, levels.scale);
  const auto top = hn::Set(kFloats, TopOf(scheme));
  for (size_t at = 0; at < group.size(); at += hn::Lanes(kFloats)) {
    const auto steps = hn::Round(hn::Div(hn::LoadN(kFloats, &group[at], group.size() - at), scale));
    const auto level = hn::Min(hn::Add(steps, hn::Set(kFloats, levels.zero)), top);
    hn::StoreN(hn::DemoteTo(kBytes, hn::NearestInt(level)), kBytes, out + at, group.size() - at);
  }
}

// Finds the levels of a matrix's rows. The values, scales and zeros of a block of rows are asked for in turn, so each
// thread remembers the levels that it found last, and the floats are read once.
class Rounder {
 public:
  Rounder(Weight floats, const GroupScheme& scheme)
      : floats_(std::move(floats)), scheme_(scheme), group_size_(PartOf(floats_.shape[1], scheme.group_size)) {}

  void ReadValues(int64_t first, int64_t count, uint8_t* out) const {
    // Few enough to stay in the cache, and enough to transpose in tiles.
    constexpr int64_t kRowsAtOnce = 16;
    const int64_t columns = floats_.shape[1];
    std::vector<float> rows;
    for (int64_t row = 0; row < count; ++row) {
      if (row % kRowsAtOnce == 0) {
        rows.resize(std::min(kRowsAtOnce, count - row) * columns);
        ReadFloats(floats_, first + row, rows);
      }
      const std::span<const float> values(&rows[row % kRowsAtOnce * columns], columns);
      for (const auto& [group, levels] :
           std::views::zip(values | std::views::chunk(group_size_), Find(first + row, values))) {
        Round(group, levels, scheme_, out);
        out += group.size();
      }
    }
  }

  // Valid until this thread uses a rounder again.
  const std::vector<Levels>& LevelsOfRow(int64_t row) const {
    if (const auto found = Recent().find(std::pair(id_, row)); found != Recent().end()) return found->second;
    std::vector<float> values(floats_.shape[1]);
    ReadFloats(floats_, row, values);
    return Find(row, values);
  }

 private:
  using LevelsByRow = absl::flat_hash_map<std::pair<uint64_t, int64_t>, std::vector<Levels>>;

  static LevelsByRow& Recent() {
    thread_local LevelsByRow recent;
    return recent;
  }

  const std::vector<Levels>& Find(int64_t row, std::span<const float> values) const {
    constexpr size_t kMostRows = 4096;
    if (Recent().size() == kMostRows) Recent().clear();
    std::vector<Levels>& levels = Recent()[std::pair(id_, row)];
    if (!levels.empty()) return levels;
    for (const auto group : values | std::views::chunk(group_size_)) levels.push_back(LevelsOf(group, scheme_));
    return levels;
  }

  // An address could be that of an earlier rounder.
  static inline std::atomic<uint64_t> next_id_ = 0;

  uint64_t id_ = next_id_++;
  Weight floats_;
  GroupScheme scheme_;
  int64_t group_size_;
};

Matrix Rounded(const Weight& floats, const GroupScheme& scheme, int64_t group_size) {
  const auto rounder = std::make_shared<const Rounder>(floats, scheme);
  const auto per_group = [&](const char* name, Scalar type, auto pick) {
    return Weight{floats.key + name,
                  type,
                  {floats.shape[0], CeilDiv(floats.shape[1], group_size)},
                  [=](int64_t first, int64_t count, std::span<std::byte> out) {
                    std::byte* next = out.data();
                    for (int64_t row = first; row < first + count; ++row) {
                      for (const Levels levels : rounder->LevelsOfRow(row)) {
                        const auto value = pick(levels);
                        std::memcpy(next, &value, sizeof value);
                        next += sizeof value;
                      }
                    }
                  }};
  };
  Weight values = {floats.key + " rounded", scheme.type(), floats.shape,
                   [rounder](int64_t first, int64_t count, std::span<std::byte> out) {
                     rounder->ReadValues(first, count, AsUnsigned(out));
                   }};
  if (scheme.fp8) {
    const Weight scales = per_group(" scales", Scalar::kF32, [](Levels levels) { return levels.scale; });
    return Fp8Matrix(std::move(values), scales, scheme, /*input_scale=*/1);
  }
  return {std::move(values),
          Groups{group_size,
                 per_group(" scales", Scalar::kF16, [](Levels levels) { return hwy::F16FromF32(levels.scale); }),
                 per_group(" zeros", scheme.type(), [](Levels levels) { return levels.zero; })}};
}

class RoundedCheckpoint : public WrappedCheckpoint {
 public:
  RoundedCheckpoint(std::unique_ptr<Checkpoint> base, const GroupScheme& scheme)
      : WrappedCheckpoint(std::move(base)), scheme_(scheme) {}

  absl::StatusOr<Matrix> MatrixOf(const Module& module) override {
    ASSIGN_OR_RETURN(Matrix matrix, base().MatrixOf(module));
    if (matrix.groups) {
      return Invalid("--quantization is for float weights, but this checkpoint is ", base().Describe(),
                     "; leave it out");
    }
    if (module.stays_in_floats || module.name == "lm_head") return matrix;
    return Rounded(matrix.values, scheme_, scheme_.GroupSizeFor(module));
  }

  std::string Describe() const override { return absl::StrCat(scheme_.Describe(), ", from ", base().Describe()); }

 private:
  GroupScheme scheme_;
};

}  // namespace

std::unique_ptr<Checkpoint> RoundWeights(std::unique_ptr<Checkpoint> base, const GroupScheme& scheme) {
  return std::make_unique<RoundedCheckpoint>(std::move(base), scheme);
}

}  // namespace vlmc::checkpoint
