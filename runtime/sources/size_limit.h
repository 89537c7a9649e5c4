#pragma once

#include "absl/status/status.h"
#include "runtime/sources/media_source.h"
#include "support/log.h"
#include "support/status.h"

namespace vlmc {

inline absl::Status TooLarge(const MediaPolicy& policy) {
  return Invalid("the content is larger than the limit of ", HumanBytes(policy.max_bytes));
}

}  // namespace vlmc
