#pragma once

#include <optional>

#include "codegen/constant.h"
#include "codegen/packed_weight.h"
#include "plan/cpu_layout.h"

namespace vlmc::cpu {

// Of a float or a quantized element.
Type TypeOf(Element element);

// A stack of matrices to store one after another, each as a WeightLayout says.
struct PanelWeight {
  struct Quantization {
    Constant scales;
    std::optional<Constant> zeros;
    int64_t group_size;
  };

  Constant values;
  std::optional<Quantization> quantization;
  int64_t stacked = 1;

  // Of one matrix.
  WeightLayout Layout() const;
  PackedWeight Packed() const;
};

}  // namespace vlmc::cpu
