#include "runtime/server/api_error.h"

#include "runtime/engine/request.h"
#include "support/json.h"

namespace vlmc {
namespace {

const char* TypeOf(int http_status) {
  if (http_status == 401) return "authentication_error";
  if (http_status == 429) return "rate_limit_error";
  return http_status < 500 ? "invalid_request_error" : "server_error";
}

}  // namespace

int HttpStatusOf(const absl::Status& error) {
  switch (error.code()) {
    case absl::StatusCode::kInvalidArgument:
      return 400;
    case absl::StatusCode::kUnauthenticated:
      return 401;
    case absl::StatusCode::kNotFound:
      return 404;
    case absl::StatusCode::kOutOfRange:
      return 413;
    case absl::StatusCode::kResourceExhausted:
      return 429;
    case absl::StatusCode::kCancelled:
    case absl::StatusCode::kUnavailable:
      return 503;
    default:
      return 500;
  }
}

std::string ErrorBody(int http_status, const absl::Status& error) {
  const std::optional<std::string> field = FieldOf(error);
  return WriteJson({{"error",
                     {{"message", error.message()},
                      {"type", TypeOf(http_status)},
                      {"param", field ? Json(*field) : Json()},
                      {"code", http_status}}}});
}

}  // namespace vlmc
