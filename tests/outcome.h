#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "gmock/gmock.h"

namespace vlmc {

inline absl::Status StatusOf(const absl::Status& status) { return status; }
template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

MATCHER_P2(Fails, code, text, "") {
  return StatusOf(arg).code() == code && StatusOf(arg).message().find(text) != std::string::npos;
}

inline auto IsRefused(const std::string& text) { return Fails(absl::StatusCode::kInvalidArgument, text); }

}  // namespace vlmc
