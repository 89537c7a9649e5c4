#pragma once

#include <memory>

#include "codegen/weight_source.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"
#include "plan/program_generated.h"

namespace vlmc {

// What a frontend hands to the passes.
struct ImportedModel {
  mlir::OwningOpRef<mlir::ModuleOp> module;  // Unfused `vlm` ops on f32 activations.
  std::unique_ptr<WeightSource> weights;
  std::unique_ptr<fb::TextModelT> text;  // Null for a graph that is not a text model.
  bool dummy_weights = false;
};

}  // namespace vlmc
