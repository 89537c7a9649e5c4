#pragma once

#include <cstdint>
#include <span>

#include "plan/sampling.h"

namespace vlmc::cpu {

// Applies the rule of plan/sampling.h to one row, in time linear in its length. `adjustments` are the row's own, and
// name tokens that exist. So is `mask`, if it has one.
ports::Sample SampleRow(std::span<const float> logits, const ports::SamplingRow& settings,
                        std::span<const ports::Adjustment> adjustments, std::span<const uint32_t> mask = {});

}  // namespace vlmc::cpu
