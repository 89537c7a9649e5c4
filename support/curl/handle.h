#pragma once

#include <curl/curl.h>

#include <memory>

#include "absl/status/statusor.h"

namespace vlmc {

using CurlHandle = std::unique_ptr<CURL, decltype(&curl_easy_cleanup)>;

// A handle that speaks HTTP and HTTPS alone, follows no redirect, and trusts the certificates that the environment
// names, or else the system's. Thread-safe.
absl::StatusOr<CurlHandle> NewCurlHandle();

// The HTTP status of the response so far, or 0.
int HttpStatusOf(CURL* curl);

}  // namespace vlmc
