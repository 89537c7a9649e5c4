#pragma once

#include <sys/socket.h>

#include <atomic>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "runtime/sources/media_source.h"
#include "runtime/sources/url.h"

namespace vlmc {

// Fetches an http: or https: URL. Unless the policy lists domains, it connects only where `is_public` agrees.
absl::StatusOr<std::string> Download(Url url, const MediaPolicy& policy,
                                     absl::FunctionRef<bool(const sockaddr&)> is_public,
                                     const std::atomic<bool>* cancel);

}  // namespace vlmc
