#pragma once

#include <cstddef>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace xgrammar {

// Counts a step of work that allocates `bytes`, and throws past the thread's limits. The build adds calls to
// XGrammar's inner loops; see cmake/xgrammar_edits.cmake.
void Spend(size_t bytes = 0);

}  // namespace xgrammar

namespace vlmc {

// Runs `work`, which may call XGrammar, for about `cpu_seconds` at most and with bounded memory and stack. Exceptions
// become errors. So do XGrammar's warnings, which say that it has ignored a part of a grammar.
// What it takes comes off `cpu_seconds`, unless that is too little to be worth reading a clock.
absl::Status RunWithinLimits(double& cpu_seconds, absl::FunctionRef<absl::Status()> work);

}  // namespace vlmc
