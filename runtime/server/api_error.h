#pragma once

#include <string>

#include "absl/status/status.h"

namespace vlmc {

int HttpStatusOf(const absl::Status& error);

// OpenAI's error object. Its `param` is the field that the error concerns, if any.
std::string ErrorBody(int http_status, const absl::Status& error);

}  // namespace vlmc
