#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <utility>

#include "dialects/vlm.h"
#include "mlir/IR/BuiltinOps.h"

namespace vlmc::models {

inline constexpr int64_t kDynamic = mlir::ShapedType::kDynamic;

// An entry point in the making, whose ports are added as they are needed.
class Entry {
 public:
  // Appends a function to `module`, and moves the builder into it.
  Entry(mlir::OpBuilder& builder, mlir::ModuleOp module, const char* name,
        std::initializer_list<std::pair<const char*, int64_t>> limits);

  mlir::Value Argument(mlir::Type type);
  // `direction` is vlm::kInputAttr, or vlm::kOutputAttr for what another job left.
  mlir::Value Port(const std::string& port, llvm::StringRef direction, mlir::Type type);
  // An input whose rows are counted by the symbol `rows`. Its elements are i32 by default.
  mlir::Value Input(const char* port, const char* rows, llvm::ArrayRef<int64_t> shape, mlir::Type element = {});
  // An f32 matrix that an earlier entry point of the job wrote.
  mlir::Value EarlierOutput(const char* port, const char* rows, int64_t columns);

  void Return(llvm::ArrayRef<std::pair<std::string, mlir::Value>> outputs);

 private:
  mlir::OpBuilder& builder_;
  mlir::func::FuncOp function_;
};

// A tensor type whose rows are counted by the symbol `rows`.
mlir::RankedTensorType TypeWithRows(const char* rows, llvm::ArrayRef<int64_t> shape, mlir::Type element);

}  // namespace vlmc::models
