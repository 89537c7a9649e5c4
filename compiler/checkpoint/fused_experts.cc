#include "compiler/checkpoint/fused_experts.h"

#include "compiler/checkpoint/fp8_matrix.h"
#include "compiler/checkpoint/unpack.h"
#include "support/status.h"

namespace vlmc::checkpoint {
namespace {

constexpr char kGateUp[] = ".gate_up_proj";
constexpr char kDown[] = ".down_proj";

// Where an expert's matrix lies in a tensor of three axes.
struct Place {
  Shape StoredShape(const Shape& matrix) const {
    return swapped ? Shape{expert.count, matrix[1], matrix[0]} : Shape{expert.count, matrix[0], matrix[1]};
  }

  Weight Within(const Tensor& all) const {
    const size_t bytes = all.data.size() / expert.count;
    const Tensor one = {absl::StrCat(all.name, "[", expert.index, "]"),
                        all.type,
                        {all.shape[1], all.shape[2]},
                        all.data.subspan(expert.index * bytes, bytes),
                        all.mapping};
    return swapped ? Transposed(one) : AsStored(one);
  }

  const Expert& expert;
  bool swapped;
};

// Either tensor may be square, which hides the order of its axes, but never both.
bool AreSwapped(const TensorSet& tensors, const Expert& expert, int64_t hidden, int64_t ffn) {
  return tensors.HasShape(expert.parent + kGateUp, {expert.count, hidden, 2 * ffn}) &&
         tensors.HasShape(expert.parent + kDown, {expert.count, ffn, hidden});
}

absl::StatusOr<Matrix> ReadFloatMatrix(TensorSet& tensors, const std::string& name, const Shape& shape, Place place) {
  ASSIGN_OR_RETURN(const Tensor values, tensors.TakeFloats(name, place.StoredShape(shape)));
  return Matrix{place.Within(values)};
}

absl::StatusOr<Matrix> ReadScaledMatrix(TensorSet& tensors, const std::string& name, const Shape& shape, Place place,
                                        const std::optional<GroupScheme>& scheme) {
  const std::string scales_name = Fp8ScalesOf(tensors, name);
  if (!scheme || !scheme->fp8) {
    return tensors.Refuse(scales_name,
                          "scales fused experts, but quantization_config does not make them FP8, which is all that "
                          "vlmc reads there; save the experts one by one");
  }
  ASSIGN_OR_RETURN(const Tensor values, tensors.TakeFp8(name, place.StoredShape(shape)));
  ASSIGN_OR_RETURN(const Tensor scales, tensors.TakeScales(scales_name, place.StoredShape(BlocksOf(shape, *scheme))));
  std::vector<float> input_scales = {1};
  if (scheme->inputs == Inputs::kStatic) {
    ASSIGN_OR_RETURN(input_scales,
                     ReadActivationScales(tensors, tensors.Spelling(name, {"_activation_scale", "_input_scale"}),
                                          place.expert.count));
  }
  return Fp8Matrix(place.Within(values), place.Within(scales), *scheme,
                   input_scales[place.expert.index % input_scales.size()]);
}

}  // namespace

bool HoldsFused(const TensorSet& tensors, const Expert& expert) { return tensors.Has(expert.parent + kGateUp); }

absl::StatusOr<Matrix> ReadFusedExpert(TensorSet& tensors, const Module& module, const Expert& expert,
                                       const QuantizedFormat* format) {
  const bool down = expert.projection == Projection::kDown;
  const int64_t hidden = down ? module.outputs : module.inputs;
  const int64_t ffn = down ? module.inputs : module.outputs;
  const std::string name = expert.parent + (down ? kDown : kGateUp);
  const Shape shape = down ? Shape{hidden, ffn} : Shape{2 * ffn, hidden};
  const Place place = {expert, AreSwapped(tensors, expert, hidden, ffn)};
  ASSIGN_OR_RETURN(const std::optional<GroupScheme> scheme, format ? format->SchemeOf(module) : std::nullopt);
  ASSIGN_OR_RETURN(Matrix matrix, HoldsFp8Scales(tensors, name) ? ReadScaledMatrix(tensors, name, shape, place, scheme)
                                                                : ReadFloatMatrix(tensors, name, shape, place));
  const int64_t first = expert.projection == Projection::kUp ? ffn : 0;
  matrix.values = RowRange(matrix.values, first, module.outputs);
  if (matrix.groups) matrix.groups->scales = RowRange(matrix.groups->scales, first, module.outputs);
  return matrix;
}

}  // namespace vlmc::checkpoint
