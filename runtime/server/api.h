#pragma once

#include <memory>
#include <string>

#include "absl/status/status.h"
#include "runtime/server/api_call.h"
#include "runtime/server/http_server.h"

namespace vlmc {

// Answers the OpenAI API's routes. An empty `api_key` lets everyone in.
HttpServer::Handler ApiHandler(ServedModel model, const std::string& api_key);

// Serves until SIGINT or SIGTERM, or until the device fails, which is an error.
absl::Status Serve(HttpServer& server, const ServedModel& model, const std::string& api_key);

}  // namespace vlmc
