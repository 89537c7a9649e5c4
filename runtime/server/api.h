#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "plan/header.h"
#include "runtime/server/http_server.h"
#include "runtime/server/served_model.h"

namespace vlmc {

struct ServerOptions {
  std::string api_key;                       // If it is empty, everyone is let in.
  std::vector<std::string> allowed_origins;  // For CORS. "*" is any.
  std::chrono::duration<double> shutdown_timeout = std::chrono::minutes(10);
  int64_t max_backlog_bytes = int64_t{2} << 30;  // Of the bodies and downloads that have yet to reach the engine.
};

// Answers every route. `plan` is for /version.
HttpServer::Handler ApiHandler(ServedModel model, const PlanHeader& plan, const ServerOptions& options);

// Serves until SIGINT, until the calls under way at SIGTERM have ended, or until the device fails, which is an error.
absl::Status Serve(HttpServer& server, const ServedModel& model, const PlanHeader& plan, const ServerOptions& options);

}  // namespace vlmc
