#pragma once

#include <span>

#include "plan/sampling.h"

namespace vlmc::cpu {

// Applies the rule of plan/sampling.h to one row, in time linear in its length. `adjustments` are the row's own, and
// name tokens that exist.
ports::Sample SampleRow(std::span<const float> logits, const ports::SamplingRow& settings,
                        std::span<const ports::Adjustment> adjustments);

}  // namespace vlmc::cpu
