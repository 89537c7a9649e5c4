#include "compiler/checkpoint/fp8_matrix.h"

#include <algorithm>
#include <cmath>

#include "support/math.h"
#include "support/status.h"

namespace vlmc::checkpoint {
namespace {

// A row of scales for each row of the matrix, times `factor`.
Weight ScalesByRow(const Weight& blocks, int64_t rows, int64_t block_rows, float factor) {
  const int64_t groups = blocks.shape[1];
  return {blocks.key, Scalar::kF32, {rows, groups}, [=](int64_t first, int64_t count, std::span<std::byte> out) {
            const int64_t first_block = first / block_rows;
            std::vector<float> scales((CeilDiv(first + count, block_rows) - first_block) * groups);
            ReadFloats(blocks, first_block, scales);
            for (float& scale : scales) scale *= factor;
            for (int64_t row = 0; row < count; ++row) {
              const auto of_row =
                  std::span(scales).subspan(((first + row) / block_rows - first_block) * groups, groups);
              std::ranges::copy(std::as_bytes(of_row), &out[row * of_row.size_bytes()]);
            }
          }};
}

}  // namespace

absl::Status ReadBlockSize(const Config& settings, std::string_view key, GroupScheme& scheme) {
  ASSIGN_OR_RETURN(const std::vector<int64_t> size, settings.Integers(key));
  if (size.size() != 2 || size[0] < 1 || size[1] != kFp8BlockColumns) {
    return settings.Refuse(key, absl::StrCat("vlmc supports only blocks of [ROWS, ", kFp8BlockColumns, "]"));
  }
  scheme.block_rows = size[0];
  scheme.group_size = size[1];
  return absl::OkStatus();
}

absl::StatusOr<std::vector<float>> ReadActivationScales(TensorSet& tensors, const std::string& name, int64_t count) {
  ASSIGN_OR_RETURN(const Tensor stored, tensors.TakeScales(name, {tensors.HasOneValue(name) ? 1 : count}));
  std::vector<float> scales(stored.shape[0]);
  ReadFloats(AsStored(stored), 0, scales);
  for (const float scale : scales) {
    // Kernels may multiply by the reciprocal, which a subnormal does not have.
    if (scale > 0 && std::isnormal(scale)) continue;
    return tensors.Refuse(name, absl::StrCat("holds ", scale, ", but a scale must be positive and finite; its ",
                                             "calibration failed, so quantize the model again"));
  }
  return scales;
}

Shape BlocksOf(const Shape& matrix, const GroupScheme& scheme) {
  return {CeilDiv(matrix[0], PartOf(matrix[0], scheme.block_rows)),
          CeilDiv(matrix[1], PartOf(matrix[1], scheme.group_size))};
}

Matrix Fp8Matrix(Weight values, const Weight& block_scales, const GroupScheme& scheme, float input_scale) {
  const int64_t outputs = values.shape[0];
  const int64_t inputs = values.shape[1];
  Matrix matrix = {std::move(values)};
  if (scheme.inputs == Inputs::kStatic) matrix.rounding = {.scales = {input_scale}};
  if (scheme.inputs == Inputs::kByToken) matrix.rounding = {.group_size = inputs};
  if (scheme.inputs == Inputs::kByGroup) matrix.rounding = {.group_size = PartOf(inputs, kFp8BlockColumns)};
  matrix.groups = {.size = PartOf(inputs, scheme.group_size),
                   .scales = ScalesByRow(block_scales, outputs, PartOf(outputs, scheme.block_rows),
                                         scheme.inputs == Inputs::kStatic ? input_scale : 1)};
  return matrix;
}

bool HoldsFp8Scales(const TensorSet& tensors, const std::string& weight) {
  return tensors.Has(Fp8ScalesOf(tensors, weight));
}

std::string Fp8ScalesOf(const TensorSet& tensors, const std::string& weight) {
  return tensors.Spelling(weight, {"_scale", "_scale_inv"});
}

absl::StatusOr<Matrix> ReadFp8Matrix(TensorSet& tensors, const Module& module, const GroupScheme& scheme) {
  const std::string weight = module.name + ".weight";
  ASSIGN_OR_RETURN(const Tensor values, tensors.TakeFp8(weight, {module.outputs, module.inputs}));
  ASSIGN_OR_RETURN(const Tensor scales,
                   tensors.TakeScales(Fp8ScalesOf(tensors, weight), BlocksOf(values.shape, scheme)));
  std::vector<float> input_scales = {1};
  if (scheme.inputs == Inputs::kStatic) {
    ASSIGN_OR_RETURN(
        input_scales,
        ReadActivationScales(tensors, tensors.Spelling(module.name, {".input_scale", ".activation_scale"}), 1));
  }
  return Fp8Matrix(AsStored(values), AsStored(scales), scheme, input_scales.front());
}

}  // namespace vlmc::checkpoint
