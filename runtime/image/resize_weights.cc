// The order of the floating-point operations here decides the last bit of a weight, and so whether we equal Pillow.

#include "runtime/image/resize_weights.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace vlmc::image {
namespace {

// Keys' cubic, with a = -0.5.
double Cubic(double offset) {
  const double distance = std::abs(offset);
  if (distance >= 2) return 0;
  if (distance >= 1) return -0.5 * (((distance - 5) * distance + 8) * distance - 4);
  return (1.5 * distance - 2.5) * distance * distance + 1;
}

double Sinc(double offset) {
  const double angle = offset * std::numbers::pi;
  return offset == 0 ? 1 : std::sin(angle) / angle;
}

double Lanczos(double offset) { return offset >= -3 && offset < 3 ? Sinc(offset) * Sinc(offset / 3) : 0; }

}  // namespace

AxisWeights::AxisWeights(int input_size, int output_size, Filter filter, int alignment) {
  const double scale = static_cast<double>(input_size) / output_size;
  const double widening = std::max(scale, 1.0);
  const double narrowing = 1 / widening;
  const double radius = (filter == Filter::kBicubic ? 2 : 3) * widening;
  std::vector<double> weights;
  for (int output = 0; output < output_size; ++output) {
    const double center = (output + 0.5) * scale;
    const int begin = std::max<int>(std::floor(center - radius + 0.5), 0);
    const int end = std::min<int>(std::floor(center + radius + 0.5), input_size);
    weights.assign(begin % alignment, 0);
    double total = 0;
    for (int input = begin; input < end; ++input) {
      const double offset = (input - center + 0.5) * narrowing;
      total += weights.emplace_back(filter == Filter::kBicubic ? Cubic(offset) : Lanczos(offset));
    }
    if (weights.size() % 2 != 0) weights.push_back(0);
    for (size_t index = 0; index < weights.size(); ++index) {
      const double scaled = weights[index] / total * (1 << kWeightBits);
      const auto fixed = static_cast<int32_t>(scaled + std::copysign(0.5, scaled));
      if (index % 2 == 0) pairs_.emplace_back();
      pairs_.back().low[index % 2] = fixed & ((1 << kLowWeightBits) - 1);
      pairs_.back().high[index % 2] = fixed >> kLowWeightBits;
    }
    first_inputs_.push_back(begin - begin % alignment);
    starts_.push_back(pairs_.size());
    max_inputs_ = std::max<int>(max_inputs_, weights.size());
  }
}

}  // namespace vlmc::image
