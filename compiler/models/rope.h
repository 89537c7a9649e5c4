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
  float scale = 1;
  int64_t reach = 0;  // The positions that its scaling is meant for, if it says.
};

// How `mrope_section` deals frequencies to time, height and width: in three runs, or in turn.
enum class Sections : uint8_t { kRuns, kInterleaved };

absl::StatusOr<Rope> ReadRope(const checkpoint::Config& config, int64_t head_size, Sections layout);

// The rope of a vision tower, which turns by a patch's row and then by its column. The head size is a multiple of 4.
absl::StatusOr<Rope> ReadPatchRope(const checkpoint::Config& vision, int64_t head_size);

}  // namespace vlmc::models
