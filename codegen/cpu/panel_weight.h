#pragma once

#include <optional>

#include "codegen/constant.h"
#include "codegen/packed_weight.h"
#include "plan/cpu_layout.h"

namespace vlmc::cpu {

// Of a float or a quantized element.
Type TypeOf(Element element);

// A matrix to store as a WeightLayout says.
struct PanelWeight {
  struct Quantization {
    Constant scales;
    Constant zeros;
    int64_t group_size;
  };

  Constant values;
  std::optional<Quantization> quantization;

  WeightLayout Layout() const;
  PackedWeight Packed() const;
};

}  // namespace vlmc::cpu
