#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/checkpoint/config.h"

namespace vlmc::models {

// The operands of `vlm.rope_table`: one entry for each pair of a head's columns.
struct Rope {
  std::vector<float> frequencies;
  std::vector<int32_t> axes;
};

absl::StatusOr<Rope> ReadRope(const checkpoint::Config& config, int64_t head_size);

}  // namespace vlmc::models
