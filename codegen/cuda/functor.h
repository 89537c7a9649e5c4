#pragma once

#include <string_view>

#include "codegen/cuda/column_pairs.h"
#include "codegen/cuda/kernel_builder.h"

namespace vlmc {

// Turns a region of a fusion into a functor (see codegen/cuda/kernels/functor.cuh), as the member `name` of the
// kernel's `Config`. A prologue returns what it yields, and an epilogue stores it in the fusion's results.
absl::Status DefineFunctor(std::string_view name, mlir::Region& region, const ColumnPairs& pairs,
                           KernelBuilder& kernel);

}  // namespace vlmc
