#include "compiler/models/blocks.h"

#include "compiler/checkpoint/stack.h"
#include "support/status.h"

namespace vlmc::models {
namespace {

using checkpoint::Role;
using checkpoint::Scalar;

mlir::Type TypeOf(Scalar scalar, mlir::Builder& builder) {
  if (scalar == Scalar::kF32) return builder.getF32Type();
  if (scalar == Scalar::kF16) return builder.getF16Type();
  if (scalar == Scalar::kBf16) return builder.getBF16Type();
  if (scalar == Scalar::kF8) return builder.getType<mlir::Float8E4M3FNType>();
  if (scalar == Scalar::kI32) return builder.getI32Type();
  return builder.getIntegerType(scalar == Scalar::kU4 ? 4 : 8, /*isSigned=*/false);
}

}  // namespace

Blocks::Blocks(mlir::OpBuilder& builder, checkpoint::Checkpoint& checkpoint, checkpoint::WeightTable& weights,
               Part part)
    : builder_(builder),
      checkpoint_(checkpoint),
      weights_(weights),
      part_(std::move(part)),
      root_(part_.roots.front()) {
  for (const std::string& root : part_.roots) {
    if (checkpoint.HasPrefix(root + ".")) root_ = root;
  }
}

mlir::Location Blocks::At(const std::string& name) const { return mlir::NameLoc::get(builder_.getStringAttr(name)); }

mlir::RankedTensorType Blocks::Activations(int64_t columns) const {
  return mlir::RankedTensorType::get({mlir::ShapedType::kDynamic, columns}, builder_.getF32Type());
}

vlm::KvCacheType Blocks::Cache(int64_t layers, int64_t heads, int64_t head_size, bool fp8) const {
  return builder_.getType<vlm::KvCacheType>(layers, heads, head_size, kPageTokens,
                                            TypeOf(fp8 ? Scalar::kF8 : Scalar::kF32, builder_));
}

absl::StatusOr<mlir::Value> Blocks::Parameter(const std::string& name, const checkpoint::Shape& shape, Role role) {
  ASSIGN_OR_RETURN(const checkpoint::Weight weight, checkpoint_.Floats(name, shape, role));
  return Bind(weight);
}

absl::StatusOr<mlir::Value> Blocks::Linear(const std::string& name, mlir::Value input, int64_t outputs, bool bias) {
  ASSIGN_OR_RETURN(const mlir::Value product, Product(ModuleOf(name, outputs, vlm::ColumnsOf(input)), input));
  return bias ? AddBias(name, product) : product;
}

absl::StatusOr<mlir::Value> Blocks::Product(const checkpoint::Module& module, mlir::Value input) {
  ASSIGN_OR_RETURN(const checkpoint::Matrix matrix, checkpoint_.MatrixOf(module));
  return Apply(module.name, matrix, input, module.outputs, /*experts=*/{});
}

absl::StatusOr<mlir::Value> Blocks::ExpertProduct(checkpoint::Expert expert, const std::string& leaf, mlir::Value input,
                                                  int64_t outputs, mlir::Value experts) {
  std::vector<checkpoint::Matrix> matrices;
  for (expert.index = 0; expert.index < expert.count; ++expert.index) {
    checkpoint::Module module =
        ModuleOf(absl::StrCat(expert.parent, ".", expert.index, ".", leaf), outputs, vlm::ColumnsOf(input));
    module.expert = expert;
    ASSIGN_OR_RETURN(matrices.emplace_back(), checkpoint_.MatrixOf(module));
  }
  const std::string name = absl::StrCat(expert.parent, ".*.", leaf);
  ASSIGN_OR_RETURN(const checkpoint::Matrix stack, checkpoint::Stack(name, matrices));
  return Apply(name, stack, input, outputs, experts);
}

vlm::RouteOp Blocks::Route(const std::string& name, mlir::Value logits, int64_t choices, bool renormalize) {
  const auto indices = mlir::RankedTensorType::get({mlir::ShapedType::kDynamic}, builder_.getI32Type());
  mlir::RankedTensorType weights = Activations(choices);
  return vlm::RouteOp::create(builder_, At(name), indices, indices, weights.clone(builder_.getI32Type()), weights,
                              logits, renormalize);
}

mlir::Value Blocks::Quantize(const std::string& key, mlir::Value input, std::vector<float> scales,
                             mlir::Value experts) {
  return Emit<vlm::QuantizeOp>(key, vlm::TensorTypeOf(input).clone(TypeOf(Scalar::kF8, builder_)), input,
                               Bind(checkpoint::VectorWeight(key, std::move(scales))), experts);
}

mlir::Value Blocks::Apply(const std::string& name, const checkpoint::Matrix& matrix, mlir::Value input, int64_t outputs,
                          mlir::Value experts) {
  mlir::Value update;
  if (const auto& factors = matrix.update) {
    const mlir::Value low = Emit<vlm::MatmulOp>(name, Activations(factors->down.shape[0]), input, Bind(factors->down));
    update = Emit<vlm::MatmulOp>(name, Activations(outputs), low, Bind(factors->up));
  }
  mlir::Value weights = Bind(matrix.values);
  if (const auto& groups = matrix.groups) {
    const mlir::Value scales = Bind(groups->scales);
    const mlir::Value zeros = groups->zeros ? Bind(*groups->zeros) : mlir::Value();
    weights = Emit<vlm::DequantizeOp>(name, mlir::RankedTensorType::get(matrix.values.shape, builder_.getF32Type()),
                                      weights, scales, zeros, groups->size);
    if (groups->order) input = SortColumns(name, input, groups->order, experts);
  }
  if (matrix.rounding) input = RoundInput(name, input, *matrix.rounding, experts);
  const mlir::Value product = Emit<vlm::MatmulOp>(name, Activations(outputs), input, weights, experts);
  return update ? Add(name, product, update) : product;
}

absl::StatusOr<mlir::Value> Blocks::AddBias(const std::string& name, mlir::Value input) {
  ASSIGN_OR_RETURN(const mlir::Value offsets, Parameter(name + ".bias", {vlm::ColumnsOf(input)}, Role::kBias));
  return Add(name, input, offsets);
}

absl::StatusOr<mlir::Value> Blocks::LayerNorm(const std::string& name, mlir::Value input, float epsilon) {
  const int64_t columns = vlm::ColumnsOf(input);
  ASSIGN_OR_RETURN(const mlir::Value gain, Parameter(name + ".weight", {columns}, Role::kGain));
  return AddBias(name,
                 Emit<vlm::LayerNormOp>(name, Activations(columns), input, gain, builder_.getF32FloatAttr(epsilon)));
}

absl::StatusOr<mlir::Value> Blocks::RmsNorm(const std::string& name, mlir::Value input, int64_t size, float epsilon) {
  ASSIGN_OR_RETURN(const mlir::Value gain, Parameter(name + ".weight", {size}, Role::kGain));
  return Emit<vlm::RmsNormOp>(name, input.getType(), input, gain, builder_.getF32FloatAttr(epsilon));
}

absl::StatusOr<mlir::Value> Blocks::SwiGlu(const std::string& name, mlir::Value input, int64_t ffn_size, bool bias) {
  ASSIGN_OR_RETURN(const mlir::Value gate, Linear(name + ".gate_proj", input, ffn_size, bias));
  ASSIGN_OR_RETURN(const mlir::Value up, Linear(name + ".up_proj", input, ffn_size, bias));
  return Linear(name + ".down_proj", Gated(name, gate, up), vlm::ColumnsOf(input), bias);
}

mlir::Value Blocks::Gated(const std::string& name, mlir::Value gate, mlir::Value up) {
  return Multiply(name, Emit<vlm::UnaryOp>(name, gate.getType(), vlm::UnaryKind::silu, gate), up);
}

mlir::Value Blocks::Add(const std::string& name, mlir::Value lhs, mlir::Value rhs) {
  return Emit<vlm::BinaryOp>(name, lhs.getType(), vlm::BinaryKind::add, lhs, rhs);
}

mlir::Value Blocks::Multiply(const std::string& name, mlir::Value lhs, mlir::Value rhs) {
  return Emit<vlm::BinaryOp>(name, lhs.getType(), vlm::BinaryKind::mul, lhs, rhs);
}

mlir::Value Blocks::RopeTable(const std::string& name, const Rope& rope, mlir::Value positions) {
  const mlir::Value frequencies = Constant(name, builder_.getF32Type(), rope.frequencies);
  const mlir::Value axes = Constant(name, builder_.getI32Type(), rope.axes);
  return Emit<vlm::RopeTableOp>(name, Activations(2 * std::ssize(rope.axes)), positions, frequencies, axes,
                                builder_.getF32FloatAttr(rope.scale));
}

mlir::Value Blocks::WriteCache(const std::string& name, mlir::Value cache, mlir::Value keys, mlir::Value values,
                               mlir::Value slots, int64_t layer) {
  cache = Emit<vlm::KvWriteOp>(name, cache.getType(), vlm::Plane::key, cache, keys, slots, layer);
  return Emit<vlm::KvWriteOp>(name, cache.getType(), vlm::Plane::value, cache, values, slots, layer);
}

checkpoint::Module Blocks::ModuleOf(const std::string& name, int64_t outputs, int64_t inputs) const {
  checkpoint::Module module = {.name = name, .outputs = outputs, .inputs = inputs, .stays_in_floats = part_.is_tower};
  for (const std::string& root : part_.roots) {
    if (root != root_ && name.starts_with(root_)) module.aliases.push_back(root + name.substr(root_.size()));
  }
  return module;
}

mlir::Value Blocks::Bind(const checkpoint::Weight& weight) {
  weights_.Add(weight);
  return Emit<vlm::WeightOp>(weight.key, mlir::RankedTensorType::get(weight.shape, TypeOf(weight.type, builder_)),
                             weight.key);
}

mlir::Value Blocks::SortColumns(const std::string& name, mlir::Value input, const checkpoint::InputOrder& order,
                                mlir::Value experts) {
  for (const SortedInput& earlier : sorted_inputs_) {
    if (earlier.input == input && *earlier.order == *order) return earlier.sorted;
  }
  const mlir::Value sorted =
      Emit<vlm::PermuteColumnsOp>(name, input.getType(), input, Bind(checkpoint::OrderWeight(name, order)), experts);
  sorted_inputs_.push_back({input, order, sorted});
  return sorted;
}

mlir::Value Blocks::RoundInput(const std::string& name, mlir::Value input, const checkpoint::InputRounding& rounding,
                               mlir::Value experts) {
  for (const RoundedInput& earlier : rounded_inputs_) {
    if (earlier.input == input && earlier.rounding == rounding) return earlier.rounded;
  }
  const mlir::Value rounded = rounding.scales.empty()
                                  ? Emit<vlm::RoundToFp8Op>(name, input.getType(), input, rounding.group_size)
                                  : Quantize(name + ".input_scale", input, rounding.scales, experts);
  rounded_inputs_.push_back({input, rounding, rounded});
  return rounded;
}

}  // namespace vlmc::models
