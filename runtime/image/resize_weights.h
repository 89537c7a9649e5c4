#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "runtime/image/image.h"

namespace vlmc::image {

// Weights are fixed-point numbers with Pillow's precision.
inline constexpr int kWeightBits = 22;
inline constexpr int kLowWeightBits = 11;

// The weights of two neighbouring samples, each split in halves that suit a 16-bit multiplier.
struct alignas(4) WeightPair {
  std::array<int16_t, 2> low;
  std::array<int16_t, 2> high;
};

// How each output sample along one axis is mixed from the input's.
class AxisWeights {
 public:
  // Each output starts at an input whose index is a multiple of `alignment`.
  AxisWeights(int input_size, int output_size, Filter filter, int alignment);

  int first_input(int output) const { return first_inputs_[output]; }
  // The last pair may reach one sample past the input's end, with a weight of zero.
  std::span<const WeightPair> pairs(int output) const {
    return {pairs_.data() + starts_[output], pairs_.data() + starts_[output + 1]};
  }
  // The most inputs that any output's pairs cover.
  int max_inputs() const { return max_inputs_; }

 private:
  std::vector<int> first_inputs_;
  std::vector<int> starts_ = {0};
  std::vector<WeightPair> pairs_;
  int max_inputs_ = 0;
};

}  // namespace vlmc::image
