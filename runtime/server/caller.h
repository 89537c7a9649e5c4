#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "runtime/engine/stage_times.h"
#include "runtime/server/api_error.h"
#include "runtime/server/http_server.h"
#include "runtime/server/metrics.h"
#include "support/log.h"

namespace vlmc {

// The client of one request, and what the log will say of it. Each request ends with one call of Report, Respond or
// Refuse, on the I/O thread.
struct Caller {
  static constexpr int kClientLeft = 499;  // As nginx logs it.

  // An error's message may quote the prompt, so the log has its status alone.
  void Report(int status) const {
    metrics->CountResponse(status);
    Log(id, ": status ", status, tokens.empty() ? "" : ", ", tokens, "; ms: ", times.text());
  }
  void Respond(int status, std::string body) const {
    exchange->Respond(status, std::move(body));
    Report(status);
  }
  void Refuse(const absl::Status& error) {
    const int status = HttpStatusOf(error);
    times.End("refuse");
    exchange->connected() ? Respond(status, ErrorBody(status, error)) : Report(kClientLeft);
  }

  std::shared_ptr<HttpExchange> exchange;
  Metrics* metrics;
  std::string id;
  std::string tokens;  // How many went in and out.
  StageTimes times;
  Metrics::Clock::time_point arrived = Metrics::Clock::now();
};

}  // namespace vlmc
