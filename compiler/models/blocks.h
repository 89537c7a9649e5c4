#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/checkpoint/checkpoint.h"
#include "dialects/vlm.h"

namespace vlmc::models {

// Emits the ops that models are made of, at the builder's insertion point. A block takes its weights from the
// checkpoint by the name of its module, which also becomes the ops' location.
class Blocks {
 public:
  Blocks(mlir::OpBuilder& builder, checkpoint::Checkpoint& checkpoint, checkpoint::WeightTable& weights)
      : builder_(builder), checkpoint_(checkpoint), weights_(weights) {}

  mlir::Location At(const std::string& name) const;
  // An f32 matrix with a dynamic number of rows.
  mlir::RankedTensorType Activations(int64_t columns) const;

  template <typename Op, typename... Operands>
  mlir::Value Emit(const std::string& name, mlir::Type result, Operands&&... operands) {
    return builder_.create<Op>(At(name), result, std::forward<Operands>(operands)...);
  }

  template <typename T>
  mlir::Value Constant(const std::string& name, mlir::Type element, const std::vector<T>& values) {
    const auto type = mlir::RankedTensorType::get({std::ssize(values)}, element);
    return Emit<vlm::ConstantOp>(name, type, mlir::DenseElementsAttr::get(type, llvm::ArrayRef(values)));
  }

  // The float tensor `name`.
  absl::StatusOr<mlir::Value> Parameter(const std::string& name, const checkpoint::Shape& shape, checkpoint::Role role);
  absl::StatusOr<mlir::Value> Linear(const std::string& name, mlir::Value input, int64_t outputs, bool bias);
  // Normalises each run of `size` columns.
  absl::StatusOr<mlir::Value> RmsNorm(const std::string& name, mlir::Value input, int64_t size, float epsilon);
  // down_proj(silu(gate_proj(input)) * up_proj(input)).
  absl::StatusOr<mlir::Value> SwiGlu(const std::string& name, mlir::Value input, int64_t ffn_size, bool bias);
  mlir::Value Add(const std::string& name, mlir::Value lhs, mlir::Value rhs);

 private:
  struct SortedInput {
    mlir::Value input;
    checkpoint::InputOrder order;
    mlir::Value sorted;
  };

  mlir::Value Bind(const checkpoint::Weight& weight);
  // Modules that sort one input alike share the op, which lets their matmuls merge.
  mlir::Value SortColumns(const std::string& name, mlir::Value input, const checkpoint::InputOrder& order);

  mlir::OpBuilder& builder_;
  checkpoint::Checkpoint& checkpoint_;
  checkpoint::WeightTable& weights_;
  std::vector<SortedInput> sorted_inputs_;
};

}  // namespace vlmc::models
