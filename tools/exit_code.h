#pragma once

#include <cstdio>
#include <string_view>

#include "absl/status/status.h"
#include "support/log.h"

// How vlmc and vlmrun end: one line on stderr for a failure, and an exit code.
namespace vlmc {

inline int ExitForBadUsage(std::string_view program, std::string_view message) {
  Log(program, ": ", message, "; see --help");
  return 2;
}

// Results that did not reach stdout are a failure too.
inline int ExitFor(std::string_view program, absl::Status status) {
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0)
    status.Update(absl::DataLossError("cannot write to stdout"));
  if (!status.ok()) Log(program, ": ", status.message());
  return status.ok() ? 0 : 1;
}

}  // namespace vlmc
