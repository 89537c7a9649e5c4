#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "compiler/hub/settings.h"

namespace vlmc {

struct HttpRequest {
  std::string url;
  bool head = false;
  int64_t first_byte = 0;
  int timeout_seconds = 0;  // To connect, and for a stall.
  // A redirect that carries this header is returned rather than followed.
  std::string final_header;
  // Takes the body of a 2xx response in pieces. `offset` counts from 0 if the server ignores `first_byte`.
  std::function<absl::Status(int64_t offset, std::string_view piece)> sink;
};

struct HttpResponse {
  int status = 0;
  std::map<std::string, std::string> headers;  // Names are in lower case.

  // Empty if absent.
  std::string Header(const std::string& name) const;
};

// Follows redirects, sending the token to the endpoint alone. A failure that may pass is an Unavailable error.
// Thread-safe.
absl::StatusOr<HttpResponse> SendHttp(const HubSettings& settings, const HttpRequest& request);

std::string EscapeForUrl(std::string_view text);

}  // namespace vlmc
