#pragma once

#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "compiler/checkpoint/weight.h"

namespace vlmc::checkpoint {

// The matrices of one projection of all experts, one after another. Their orders and static input scales are joined
// too. They have one shape, and are refused unless they are quantized alike.
absl::StatusOr<Matrix> Stack(const std::string& name, std::span<const Matrix> experts);

}  // namespace vlmc::checkpoint
