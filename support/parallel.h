#pragma once

#include <cstddef>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace vlmc {

// The processors that this process may use.
int AvailableProcessors();

// Runs `task(index, worker)` for each index below `count` on up to `workers` threads, taking indices in order. The
// caller is worker 0, and the others stay between calls. Stops early on an error, and returns the one with the lowest
// index. For coarse work such as loading and compiling.
absl::Status ParallelFor(size_t count, int workers, absl::FunctionRef<absl::Status(size_t index, int worker)> task);

}  // namespace vlmc
