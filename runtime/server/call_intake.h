#pragma once

#include <atomic>
#include <cstdint>
#include <string>

#include "runtime/server/api_call.h"
#include "runtime/server/caller.h"

namespace vlmc {

// The calls that have been received and have yet to reach the engine.
struct Backlog {
  std::atomic<int64_t> calls = 0;
  std::atomic<int64_t> bytes = 0;  // Of their bodies and downloads.
};

// Takes one call from its body to the engine or to its answer, each step on the lane that suits it.
void StartCall(Endpoint endpoint, std::string body, Caller caller, const ServedModel& model, Backlog& backlog);

}  // namespace vlmc
