#pragma once

#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

namespace vlmc {

// The error for bad input. Its message says where, what was expected, what was found and what to do.
template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// Prefixes an error's message with the file or field that it concerns.
inline absl::Status InContext(std::string_view where, const absl::Status& status) {
  return status.ok() ? status : absl::Status(status.code(), absl::StrCat(where, ": ", status.message()));
}

}  // namespace vlmc

#define RETURN_IF_ERROR(expression)                                            \
  do {                                                                         \
    if (absl::Status failure_ = (expression); !failure_.ok()) return failure_; \
  } while (false)

#define VLMC_CONCAT_TOKENS(a, b) a##b
#define VLMC_CONCAT(a, b) VLMC_CONCAT_TOKENS(a, b)
#define VLMC_ASSIGN_OR_RETURN(result, target, ...)     \
  auto result = (__VA_ARGS__);                         \
  if (!result.ok()) return std::move(result).status(); \
  target = *std::move(result)
#define ASSIGN_OR_RETURN(target, ...) VLMC_ASSIGN_OR_RETURN(VLMC_CONCAT(result_, __LINE__), target, __VA_ARGS__)
