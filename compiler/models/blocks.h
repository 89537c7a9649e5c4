#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/checkpoint/checkpoint.h"
#include "compiler/models/rope.h"
#include "dialects/vlm.h"

namespace vlmc::models {

inline constexpr int64_t kPageTokens = 64;
inline constexpr int64_t kPositionAxes = 3;

// The decoder or the tower of a model.
struct Part {
  std::vector<std::string> roots;  // The module that holds it, in each saved layout.
  bool is_tower = false;
};

// Emits the ops that models are made of, at the builder's insertion point. A block takes its weights from the
// checkpoint by the name of its module, which also becomes the ops' location.
class Blocks {
 public:
  Blocks(mlir::OpBuilder& builder, checkpoint::Checkpoint& checkpoint, checkpoint::WeightTable& weights, Part part);

  // The last of the part's roots that the checkpoint has, or else the first.
  const std::string& root() const { return root_; }

  // Whether the checkpoint stores a tensor of this module.
  bool Has(const std::string& module) const { return checkpoint_.HasPrefix(module + "."); }
  checkpoint::Module ModuleOf(const std::string& name, int64_t outputs, int64_t inputs) const;

  mlir::Location At(const std::string& name) const;
  // An f32 matrix with a dynamic number of rows.
  mlir::RankedTensorType Activations(int64_t columns) const;
  vlm::KvCacheType Cache(int64_t layers, int64_t heads, int64_t head_size, bool fp8 = false) const;

  template <typename Op, typename... Operands>
  mlir::Value Emit(const std::string& name, mlir::Type result, Operands&&... operands) {
    return builder_.create<Op>(At(name), result, std::forward<Operands>(operands)...);
  }

  template <typename T>
  mlir::Value Constant(const std::string& name, mlir::Type element, const std::vector<T>& values) {
    const auto type = mlir::RankedTensorType::get({std::ssize(values)}, element);
    return Emit<vlm::ConstantOp>(name, type, mlir::DenseElementsAttr::get(type, llvm::ArrayRef(values)));
  }

  mlir::Value Bind(const checkpoint::Weight& weight);
  // The float tensor `name`.
  absl::StatusOr<mlir::Value> Parameter(const std::string& name, const checkpoint::Shape& shape, checkpoint::Role role);
  absl::StatusOr<mlir::Value> Linear(const std::string& name, mlir::Value input, int64_t outputs, bool bias);
  // The input times the matrix of the module.
  absl::StatusOr<mlir::Value> Product(const checkpoint::Module& module, mlir::Value input);
  // Each row of the input times the matrix of its expert, whose module is PARENT.N.`leaf`.
  absl::StatusOr<mlir::Value> ExpertProduct(checkpoint::Expert expert, const std::string& leaf, mlir::Value input,
                                            int64_t outputs, mlir::Value experts);
  vlm::RouteOp Route(const std::string& name, mlir::Value logits, int64_t choices, bool renormalize);
  // Divides by `scales`, which become the weight `key` so that layers share kernels, and rounds to FP8.
  mlir::Value Quantize(const std::string& key, mlir::Value input, std::vector<float> scales, mlir::Value experts = {});
  // Adds the bias of the module `name`.
  absl::StatusOr<mlir::Value> AddBias(const std::string& name, mlir::Value input);
  absl::StatusOr<mlir::Value> LayerNorm(const std::string& name, mlir::Value input, float epsilon);
  // Normalises each run of `size` columns.
  absl::StatusOr<mlir::Value> RmsNorm(const std::string& name, mlir::Value input, int64_t size, float epsilon);
  // down_proj(silu(gate_proj(input)) * up_proj(input)).
  absl::StatusOr<mlir::Value> SwiGlu(const std::string& name, mlir::Value input, int64_t ffn_size, bool bias);
  // silu(gate) * up.
  mlir::Value Gated(const std::string& name, mlir::Value gate, mlir::Value up);
  mlir::Value Add(const std::string& name, mlir::Value lhs, mlir::Value rhs);
  mlir::Value Multiply(const std::string& name, mlir::Value lhs, mlir::Value rhs);
  mlir::Value RopeTable(const std::string& name, const Rope& rope, mlir::Value positions);
  // Returns the cache as it is afterwards.
  mlir::Value WriteCache(const std::string& name, mlir::Value cache, mlir::Value keys, mlir::Value values,
                         mlir::Value slots, int64_t layer);

 private:
  struct SortedInput {
    mlir::Value input;
    checkpoint::InputOrder order;
    mlir::Value sorted;
  };

  struct RoundedInput {
    mlir::Value input;
    checkpoint::InputRounding rounding;
    mlir::Value rounded;
  };

  // `experts` is null unless the matrix is a stack.
  mlir::Value Apply(const std::string& name, const checkpoint::Matrix& matrix, mlir::Value input, int64_t outputs,
                    mlir::Value experts);
  // Modules that sort or round one input alike share the op, which lets their matmuls merge.
  mlir::Value SortColumns(const std::string& name, mlir::Value input, const checkpoint::InputOrder& order,
                          mlir::Value experts);
  mlir::Value RoundInput(const std::string& name, mlir::Value input, const checkpoint::InputRounding& rounding,
                         mlir::Value experts);

  mlir::OpBuilder& builder_;
  checkpoint::Checkpoint& checkpoint_;
  checkpoint::WeightTable& weights_;
  Part part_;
  std::string root_;
  std::vector<SortedInput> sorted_inputs_;
  std::vector<RoundedInput> rounded_inputs_;
};

}  // namespace vlmc::models
