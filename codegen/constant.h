#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "codegen/element.h"
#include "codegen/weight_source.h"
#include "mlir/IR/Value.h"

namespace vlmc {

// A constant of the IR (see `vlm::IsConstant`) as a recipe that reads rows on demand. It outlives the IR.
class Constant {
 public:
  Constant(mlir::Value value, const WeightSource& source);

  // Equal for equal recipes.
  const std::string& key() const { return key_; }
  int64_t rows() const { return rows_; }  // 1 for a vector.
  int64_t columns() const { return columns_; }
  Element element() const { return element_; }
  int64_t row_bytes() const { return columns_ * BytesOf(element_); }

  // Writes `count` rows from `first` on. Thread-safe.
  void ReadRows(int64_t first, int64_t count, std::span<std::byte> out) const;

 private:
  // Rows of one matrix of the stack.
  void ReadParts(int64_t matrix, int64_t first, int64_t count, std::span<std::byte> out) const;

  std::string key_;
  int64_t rows_;
  int64_t columns_;
  Element element_;
  // One of these: a weight's source, a constant's bytes, or the operands of a cast, concatenation or padding.
  const WeightSource* source_ = nullptr;
  std::vector<std::byte> literal_;
  std::vector<Constant> parts_;
  int64_t stacked_ = 1;
};

}  // namespace vlmc
