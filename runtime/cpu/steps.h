#pragma once

#include <functional>

#include "absl/status/statusor.h"
#include "plan/program_generated.h"
#include "runtime/cpu/step_reader.h"
#include "runtime/cpu/thread_pool.h"

namespace vlmc::cpu {

// Runs on the inputs that are in the ports. Fails on a count or an index that is out of range.
using Step = std::function<absl::Status(ThreadPool& pool)>;

// Checks a host step against its buffers, and binds it to their addresses.
absl::StatusOr<Step> DecodeStep(const fb::Step& step, const Addresses& addresses);

}  // namespace vlmc::cpu
