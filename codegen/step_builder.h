#pragma once

#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "codegen/packed_weight.h"
#include "dialects/plan.h"
#include "dialects/vlm.h"

namespace vlmc {

// The weights of a plan, in the order of their first use.
class WeightTable {
 public:
  // Returns the weight's offset in weight memory.
  int64_t Place(PackedWeight weight);

  const std::vector<PackedWeight>& weights() const { return weights_; }
  int64_t bytes() const { return bytes_; }

 private:
  std::vector<PackedWeight> weights_;
  absl::flat_hash_map<std::string, int64_t> offsets_;
  int64_t bytes_ = 0;
};

// Builds the `plan` form of one entry point. Every buffer that it returns is a `plan.buffer`.
class StepBuilder {
 public:
  StepBuilder(mlir::func::FuncOp source, mlir::func::FuncOp lowered, const WeightSource& values, WeightTable& weights);

  // The dense, row-major memory of a tensor: its port, a constant in plain layout, or else a new part of the arena.
  mlir::Value BufferOf(mlir::Value tensor);
  // The i32 input that holds the symbol of the tensor's rows, which are `RowsAttr::getTimes` times as many.
  mlir::Value RowCountOf(mlir::Value tensor);
  // The part of page 0 that holds a layer: its keys, then its values. For a `vlm.kv_scratch`, all its pages.
  mlir::Value KvLayer(mlir::Value cache, int64_t layer);
  mlir::Value Scratch(int64_t bytes);
  mlir::Value Weight(PackedWeight weight);

  Constant ConstantOf(mlir::Value value) const { return {value, values_}; }
  // The entry point's limit of that name, or `otherwise`.
  int64_t Limit(llvm::StringRef name, int64_t otherwise) const;
  // Appends to the entry point.
  mlir::OpBuilder& builder() { return builder_; }

 private:
  mlir::Value Declare(plan::Space space, llvm::StringRef label, int64_t bytes, int64_t offset = 0);

  mlir::func::FuncOp source_;
  mlir::OpBuilder builder_;
  const WeightSource& values_;
  WeightTable& weights_;
  llvm::DenseMap<mlir::Value, mlir::Value> buffers_;
  llvm::StringMap<mlir::Value> row_counts_;
};

int64_t PageBytes(vlm::KvCacheType cache);

// How a target turns ops into steps.
class Backend {
 public:
  virtual ~Backend() = default;
  // Called for each op of an entry point in order, except constants and the return.
  virtual absl::Status Lower(mlir::Operation* op, StepBuilder& steps) = 0;
};

// Replaces each entry point of `module` by its `plan` form.
absl::Status LowerToPlan(mlir::ModuleOp module, Backend& backend, const WeightSource& values, WeightTable& weights);

}  // namespace vlmc
