#pragma once

// Highway kernels on one row. A result has as many elements as the input, and may be the input itself.

#include <cstddef>
#include <span>

#include "plan/cpu_layout.h"

namespace vlmc::cpu {

void ToFloats(Type type, const std::byte* input, std::span<float> result);
// Rounds to nearest even. FP8 stops at its largest value.
void FromFloats(std::span<const float> input, Type type, std::byte* result);
// Divides by `scale`, and rounds to FP8.
void Quantize(std::span<const float> input, float scale, std::byte* result);
// One run of `vlm.round_to_fp8`.
void RoundToFp8(std::span<const float> input, float* result);

void Unary(UnaryKind kind, std::span<const float> input, float* result);
void Binary(BinaryKind kind, std::span<const float> lhs, const float* rhs, float* result);
void Scale(std::span<const float> input, float factor, float* result);
// Adds `input * factor` to `sums`.
void AddScaled(std::span<const float> input, float factor, float* sums);
// Subtracts the mean.
void Centre(std::span<const float> input, float* result);
void RmsNorm(std::span<const float> input, const float* gain, float epsilon, float* result);
// `table` holds a cosine and a sine for each pair of the head's columns.
void Rope(std::span<const float> head, const float* table, float* result);

// NaN if any element is.
float Largest(std::span<const float> input);
// The lowest index that holds `value`, or the size.
size_t IndexOf(std::span<const float> input, float value);
// Writes exp((input - largest) / temperature), and returns its sum.
double SoftmaxWeights(std::span<const float> input, float largest, float temperature, float* result);

}  // namespace vlmc::cpu
