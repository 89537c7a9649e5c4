#pragma once

#include <memory>

#include "codegen/element.h"
#include "codegen/step_builder.h"

namespace vlmc {

// Lowers ops to `plan.host` steps; fusions must have been inlined. With a 16-bit `dtype`, a matmul may round its
// activations to 8 bits against int4 weights.
std::unique_ptr<Backend> MakeCpuBackend(Element dtype);

}  // namespace vlmc
