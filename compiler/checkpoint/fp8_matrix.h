// Matrices of FP8 values, which every format stores as they are beside a scale for each block.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/checkpoint/quantization.h"

namespace vlmc::checkpoint {

// The width of the blocks of weights, and of the runs of inputs, that may have scales of their own.
inline constexpr int64_t kFp8BlockColumns = 128;

// Sets the scheme's blocks from the list of rows and columns under `key`.
absl::Status ReadBlockSize(const Config& settings, std::string_view key, GroupScheme& scheme);

// Scales that activations are divided by: one, or `count` if that many are stored. All are positive and finite.
absl::StatusOr<std::vector<float>> ReadActivationScales(TensorSet& tensors, const std::string& name, int64_t count);

// The number of blocks down and across a matrix.
Shape BlocksOf(const Shape& matrix, const GroupScheme& scheme);

// `block_scales` has the shape that `BlocksOf` gives. `input_scale` counts only if the scheme's inputs are static.
Matrix Fp8Matrix(Weight values, const Weight& block_scales, const GroupScheme& scheme, float input_scale);

bool HoldsFp8Scales(const TensorSet& tensors, const std::string& weight);
// The name of the scales of the tensor `weight`. Those that end in "_inv" are factors too, despite their name.
std::string Fp8ScalesOf(const TensorSet& tensors, const std::string& weight);

absl::StatusOr<Matrix> ReadFp8Matrix(TensorSet& tensors, const Module& module, const GroupScheme& scheme);

}  // namespace vlmc::checkpoint
