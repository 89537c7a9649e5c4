#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "codegen/cuda/cuda_backend.h"
#include "codegen/cuda/tiling.h"

namespace vlmc {

// The device type of a tensor's elements.
std::string DeviceType(mlir::Type element);
std::string DeviceType(vlm::KvCacheType cache);
// An exact literal.
std::string FloatLiteral(float value);

// A call of a kernel template, which takes `args` and then these.
std::string KernelCall(std::string_view function, const std::vector<std::string>& operands);

// Collects one kernel: its arguments, generated types and named constants around a template of codegen/cuda/kernels.
// Buffers are arguments and never part of the text, so identical layers share a kernel.
class KernelBuilder {
 public:
  // `header` is the template's file without its folder and ending.
  KernelBuilder(std::string header, StepBuilder& steps, KernelSources& kernels)
      : header_(std::move(header)), steps_(steps), kernels_(kernels) {}

  StepBuilder& steps() { return steps_; }

  // Each returns the expression for a pointer to the buffer.
  std::string Pointer(mlir::Value buffer, std::string_view pointee);
  std::string Read(mlir::Value tensor);
  std::string Write(mlir::Value tensor);
  // The expression for the tensor's number of rows.
  std::string RowCount(mlir::Value tensor);
  // Passes a matrix of that type as a tensor map whose boxes are 128 bytes wide, and returns its name.
  std::string Tiled(mlir::Value buffer, int64_t rows, int64_t columns, Element element, int64_t box_rows);

  // Members of the kernel's `Config`. `code` defines the type of that name.
  void Define(std::string_view name, std::string_view code);
  void Alias(std::string_view name, std::string_view type);
  void Set(std::string_view name, int64_t value);
  void Flag(std::string_view name, bool value) { Set(name, value ? "true" : "false"); }
  void Set(std::string_view name, std::string_view expression);

  // Adds the kernel, whose body is `call`, and a step that launches it.
  absl::Status Launch(std::string_view call, const Geometry& geometry, mlir::Operation* origin);

 private:
  struct Argument {
    mlir::Value buffer;
    std::string pointee;
  };

  std::string header_;
  StepBuilder& steps_;
  KernelSources& kernels_;
  std::vector<Argument> arguments_;
  mlir::Value tiled_buffer_;
  mlir::DenseI64ArrayAttr tiled_;
  std::string definitions_;
  std::string config_;
};

}  // namespace vlmc
