#include "compiler/models/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <ranges>

#include "support/status.h"

namespace vlmc::models {
namespace {

using checkpoint::Config;

constexpr double kDefaultTheta = 10000;

absl::StatusOr<double> ReadOriginalContext(const Config& settings) {
  return settings.Real(settings.Spelling({"original_max_position_embeddings", "max_position_embeddings"}), {1, 1e9});
}

absl::Status ScaleLinearly(const Config& settings, std::vector<float>& frequencies) {
  ASSIGN_OR_RETURN(const double factor, settings.Real("factor", {1, 1e6}));
  for (float& frequency : frequencies) frequency /= static_cast<float>(factor);
  return absl::OkStatus();
}

// Slows long waves by `factor`, keeps short ones, and blends those between.
absl::Status ScaleAsLlama3(const Config& settings, std::vector<float>& frequencies) {
  ASSIGN_OR_RETURN(const double factor, settings.Real("factor", {1, 1e6}));
  ASSIGN_OR_RETURN(const double low, settings.Real("low_freq_factor", {1e-6, 1e6}));
  ASSIGN_OR_RETURN(const double high, settings.Real("high_freq_factor", {low, 1e6}));
  ASSIGN_OR_RETURN(const double context, ReadOriginalContext(settings));
  const auto f32 = [](double value) { return static_cast<float>(value); };
  for (float& frequency : frequencies) {
    // torch divides a number by a tensor through the tensor's reciprocal.
    const float wavelength = 1 / frequency * f32(2 * std::numbers::pi);
    if (wavelength >= f32(context / low)) {
      frequency /= f32(factor);
    } else if (wavelength >= f32(context / high)) {
      const float smooth = (1 / wavelength * f32(context) - f32(low)) / f32(high - low);
      frequency = (1 - smooth) * frequency / f32(factor) + smooth * frequency;
    }
  }
  return absl::OkStatus();
}

// Like Llama 3's, with the blend linear in the pair's index. It also sharpens attention, through the rope's scale.
absl::Status ScaleAsYarn(const Config& settings, Rope& rope) {
  ASSIGN_OR_RETURN(const double theta, settings.Real("rope_theta", {1.001, 1e30}, kDefaultTheta));
  ASSIGN_OR_RETURN(const double context, ReadOriginalContext(settings));
  ASSIGN_OR_RETURN(const double positions, settings.Real("max_position_embeddings", {1, 1e9}, context));
  ASSIGN_OR_RETURN(const double factor, settings.Real("factor", {1, 1e6}, positions / context));
  ASSIGN_OR_RETURN(const double most_turns, settings.Real("beta_fast", {1e-6, 1e6}, 32));
  ASSIGN_OR_RETURN(const double least_turns, settings.Real("beta_slow", {1e-6, most_turns}, 1));
  ASSIGN_OR_RETURN(const bool truncates, settings.Flag("truncate", true));
  ASSIGN_OR_RETURN(const double weight, settings.Real("mscale", {0, 1e3}, 0));
  ASSIGN_OR_RETURN(const double all_weight, settings.Real("mscale_all_dim", {0, 1e3}, 0));
  const auto gain = [&](double by) { return 1 + 0.1 * by * std::log(factor); };
  const double usual_scale = weight != 0 && all_weight != 0 ? gain(weight) / gain(all_weight) : gain(1);
  ASSIGN_OR_RETURN(const double scale, settings.Real("attention_factor", {0, 1e3}, usual_scale));
  rope.scale = static_cast<float>(scale);
  rope.reach = static_cast<int64_t>(context * factor);

  const auto pairs = static_cast<double>(rope.frequencies.size());
  // The pair that turns so many times within the original context.
  const auto pair_of = [&](double turns) {
    return pairs * std::log(context / (2 * std::numbers::pi * turns)) / std::log(theta);
  };
  const double first = std::max(truncates ? std::floor(pair_of(most_turns)) : pair_of(most_turns), 0.0);
  const double last = std::min(truncates ? std::ceil(pair_of(least_turns)) : pair_of(least_turns), 2 * pairs - 1);
  const double length = last == first ? 1e-3 : last - first;
  for (auto [pair, frequency] : std::views::enumerate(rope.frequencies)) {
    const auto slowed = static_cast<float>(std::clamp((static_cast<double>(pair) - first) / length, 0.0, 1.0));
    frequency = frequency / static_cast<float>(factor) * slowed + frequency * (1 - slowed);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<float>> ReadFrequencies(const Config& settings, int64_t columns) {
  ASSIGN_OR_RETURN(const double theta, settings.Real("rope_theta", {1, 1e30}, kDefaultTheta));
  std::vector<float> frequencies;
  for (int64_t column = 0; column < columns; column += 2) {
    const float exponent = static_cast<float>(column) / static_cast<float>(columns);
    frequencies.push_back(1 / std::pow(static_cast<float>(theta), exponent));
  }
  return frequencies;
}

absl::StatusOr<std::vector<int32_t>> ReadAxes(const Config& settings, int64_t pairs, Sections layout) {
  if (!settings.Has("mrope_section")) return std::vector<int32_t>(pairs, 0);
  ASSIGN_OR_RETURN(const std::vector<int64_t> sections, settings.Integers("mrope_section"));
  // Interleaved sections need not add up: time takes what is left.
  if (sections.size() != 3 || std::ranges::min(sections) < 0 ||
      (layout == Sections::kRuns && std::reduce(sections.begin(), sections.end()) != pairs)) {
    return settings.Refuse("mrope_section", absl::StrCat("three counts that add up to ", pairs, " are expected"));
  }
  std::vector<int32_t> axes;
  if (layout == Sections::kInterleaved) {
    for (int32_t pair = 0; pair < pairs; ++pair) axes.push_back(pair / 3 < sections[pair % 3] ? pair % 3 : 0);
    return axes;
  }
  RETURN_IF_ERROR(settings.RequireFlag("mrope_interleaved", false));
  for (int32_t axis = 0; axis < 3; ++axis) axes.insert(axes.end(), sections[axis], axis);
  return axes;
}

}  // namespace

absl::StatusOr<Rope> ReadRope(const Config& config, int64_t head_size, Sections layout) {
  // transformers 4 writes `rope_scaling`, and 5 writes `rope_parameters` but still lets the old key win.
  ASSIGN_OR_RETURN(const Config scaling, config.Section("rope_scaling"));
  ASSIGN_OR_RETURN(const Config parameters, config.Section("rope_parameters"));
  const Config& kind = scaling.empty() ? parameters : scaling;
  const Config settings = scaling.Over(parameters).Over(config);
  ASSIGN_OR_RETURN(const std::string type,
                   kind.Choice(kind.Spelling({"rope_type", "type"}), {"default", "linear", "llama3", "mrope", "yarn"}));
  if (const std::string_view key = kind.Spelling({"full_attention", "sliding_attention"}); kind.Has(key)) {
    return kind.Refuse(key, "vlmc supports only one rope for all layers");
  }
  ASSIGN_OR_RETURN(const double rotated, settings.Real("partial_rotary_factor", {0, 1}, 1));
  if (rotated != 1) return settings.Refuse("partial_rotary_factor", "vlmc supports only 1");

  Rope rope;
  ASSIGN_OR_RETURN(rope.frequencies, ReadFrequencies(settings, head_size));
  if (type == "linear") RETURN_IF_ERROR(ScaleLinearly(settings, rope.frequencies));
  if (type == "yarn") RETURN_IF_ERROR(ScaleAsYarn(settings, rope));
  if (type == "llama3") RETURN_IF_ERROR(ScaleAsLlama3(settings, rope.frequencies));
  ASSIGN_OR_RETURN(rope.axes, ReadAxes(settings, head_size / 2, layout));
  return rope;
}

absl::StatusOr<Rope> ReadPatchRope(const Config& vision, int64_t head_size) {
  ASSIGN_OR_RETURN(const Config parameters, vision.Section("rope_parameters"));
  RETURN_IF_ERROR(parameters.Choice("rope_type", {"axial", "default"}).status());
  ASSIGN_OR_RETURN(const std::vector<float> frequencies, ReadFrequencies(parameters, head_size / 2));
  Rope rope;
  for (const int32_t axis : {1, 2}) {
    rope.frequencies.insert(rope.frequencies.end(), frequencies.begin(), frequencies.end());
    rope.axes.insert(rope.axes.end(), frequencies.size(), axis);
  }
  return rope;
}

}  // namespace vlmc::models
