#include "runtime/server/api.h"

#include <algorithm>
#include <array>
#include <csignal>
#include <ctime>
#include <optional>
#include <random>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "openssl/crypto.h"
#include "runtime/server/call_intake.h"
#include "runtime/server/chat_page.h"
#include "support/digest.h"
#include "support/json.h"
#include "support/status.h"

namespace vlmc {
namespace {

constexpr size_t kMaxRequestIdBytes = 128;

std::string VersionBody(const PlanHeader& plan) {
  return WriteJson({{"version", VLMC_VERSION},
                    {"compiler_version", plan.compiler_version.data()},
                    {"plan_format", plan.format_version},
                    {"plan_hash", absl::StrFormat("%016x", plan.checksum)}});
}

absl::Status ShuttingDown() { return absl::UnavailableError("the server is shutting down"); }

// It lives on the I/O thread.
class Api {
 public:
  Api(ServedModel model, const PlanHeader& plan, const ServerOptions& options)
      : model_(std::move(model)),
        options_(options),
        version_(VersionBody(plan)),
        metrics_(*model_.engine, model_.names.front()) {
    if (!options.api_key.empty()) key_ = DigestOf(AsBytes(options.api_key));
  }

  void Handle(HttpRequest request, const std::shared_ptr<HttpExchange>& exchange) {
    Caller caller = {.exchange = exchange, .metrics = &metrics_, .id = IdOf(request)};
    exchange->AddHeader("X-Request-Id", caller.id);
    // A browser sends no key when it asks what it may send.
    if (AllowOrigin(request, *exchange) && request.method == "OPTIONS") return AllowMethods(request, *exchange);

    const auto* route = std::ranges::find(kRoutes, request.path, &Route::path);
    const bool found = route != kRoutes.end();
    if (!(found && route->is_public) && !IsAuthorized(request.authorization)) {
      return caller.Refuse(absl::UnauthenticatedError("the API key is wrong or missing; send it as a Bearer token"));
    }
    if (!found) return caller.Refuse(absl::NotFoundError("there is no route " + Excerpt(request.path)));
    if (request.method != route->method) {
      exchange->AddHeader("Allow", route->method);
      caller.times.End("refuse");
      return caller.Respond(405, ErrorBody(405, Invalid(route->path, " takes ", route->method)));
    }
    (this->*route->answer)(request, caller);
  }

 private:
  struct Route {
    std::string_view method;
    std::string_view path;
    void (Api::*answer)(HttpRequest&, Caller&);
    bool is_public = false;
  };
  static const std::array<Route, 10> kRoutes;

  // A client's own goes into a header and the log, so it must be one printable word.
  std::string IdOf(const HttpRequest& request) {
    const std::string& id = request.request_id;
    if (!id.empty() && id.size() <= kMaxRequestIdBytes && std::ranges::all_of(id, absl::ascii_isgraph)) return id;
    return absl::StrFormat("%016x%016x", random_(), random_());
  }

  bool AllowOrigin(const HttpRequest& request, HttpExchange& exchange) const {
    const std::vector<std::string>& allowed = options_.allowed_origins;
    if (allowed.empty()) return false;
    exchange.AddHeader("Vary", "Origin");
    if (request.origin.empty()) return false;
    if (!std::ranges::contains(allowed, request.origin) && !std::ranges::contains(allowed, "*")) return false;
    exchange.AddHeader("Access-Control-Allow-Origin", request.origin);
    exchange.AddHeader("Access-Control-Expose-Headers", "X-Request-Id, Retry-After");
    return true;
  }

  static void AllowMethods(const HttpRequest& request, HttpExchange& exchange) {
    exchange.AddHeader("Access-Control-Allow-Methods", "GET, POST");
    exchange.AddHeader("Access-Control-Allow-Headers", request.wanted_headers);
    exchange.AddHeader("Access-Control-Max-Age", "600");
    exchange.Respond(200, "", "text/plain");
  }

  // Digests are compared, so the time taken tells nothing of the key, not even its length.
  bool IsAuthorized(std::string_view authorization) const {
    constexpr std::string_view kScheme = "Bearer ";
    if (!key_) return true;
    if (!absl::StartsWithIgnoreCase(authorization, kScheme)) return false;
    const Digest given = DigestOf(AsBytes(authorization.substr(kScheme.size())));
    return CRYPTO_memcmp(given.data(), key_->data(), key_->size()) == 0;
  }

  void Health(HttpRequest& request, Caller& caller) {
    const absl::Status health = request.draining ? ShuttingDown() : model_.engine->health();
    health.ok() ? caller.exchange->Respond(200, R"({"status":"ok"})") : caller.Refuse(health);
  }

  void MetricsPage(HttpRequest&, Caller& caller) {
    caller.exchange->Respond(200, metrics_.Text(backlog_.calls), "text/plain; version=0.0.4; charset=utf-8");
  }

  template <const PageFile& kFile>
  void Page(HttpRequest&, Caller& caller) {
    caller.exchange->AddHeader("Content-Security-Policy", kPagePolicy);
    caller.exchange->Respond(200, std::string(kFile.text), kFile.type);
  }

  void Version(HttpRequest&, Caller& caller) { caller.exchange->Respond(200, version_); }

  void Models(HttpRequest&, Caller& caller) {
    Json models = Json::array();
    for (const std::string& name : model_.names) {
      models.push_back({{"id", name},
                        {"object", "model"},
                        {"created", started_},
                        {"owned_by", "vlmc"},
                        {"max_model_len", model_.engine->options().memory.context}});
    }
    caller.exchange->Respond(200, WriteJson({{"object", "list"}, {"data", std::move(models)}}));
  }

  template <Endpoint kEndpoint>
  void Call(HttpRequest& request, Caller& caller) {
    if (request.draining) return caller.Refuse(ShuttingDown());
    const int64_t bytes = backlog_.bytes;
    // A call leaves the backlog just after its client can hear of it, so the client's next one must not count it.
    const bool too_many = backlog_.calls > model_.engine->options().max_unfinished;
    if (too_many || (bytes > 0 && bytes + std::ssize(request.body) > options_.max_backlog_bytes)) {
      return caller.Refuse(absl::ResourceExhaustedError("too many requests are waiting to be read; try again later"));
    }
    StartCall(kEndpoint, std::move(request.body), std::move(caller), model_, backlog_);
  }

  const ServedModel model_;
  const ServerOptions options_;
  const std::string version_;
  const std::time_t started_ = std::time(nullptr);
  std::optional<Digest> key_;
  Metrics metrics_;
  Backlog backlog_;
  std::mt19937_64 random_{uint64_t{std::random_device()()} << 32 | std::random_device()()};
};

const std::array<Api::Route, 10> Api::kRoutes = {{
    {.method = "POST", .path = "/v1/chat/completions", .answer = &Api::Call<Endpoint::kChat>},
    {.method = "POST", .path = "/v1/completions", .answer = &Api::Call<Endpoint::kCompletions>},
    {.method = "POST", .path = "/tokenize", .answer = &Api::Call<Endpoint::kTokenize>},
    {.method = "POST", .path = "/detokenize", .answer = &Api::Call<Endpoint::kDetokenize>},
    {.method = "GET", .path = "/v1/models", .answer = &Api::Models},
    {.method = "GET", .path = "/version", .answer = &Api::Version},
    {.method = "GET", .path = "/health", .answer = &Api::Health, .is_public = true},
    {.method = "GET", .path = "/metrics", .answer = &Api::MetricsPage, .is_public = true},
    {.method = "GET", .path = "/", .answer = &Api::Page<kPageMarkup>, .is_public = true},
    {.method = "GET", .path = "/chat_page.js", .answer = &Api::Page<kPageScript>, .is_public = true},
}};

}  // namespace

HttpServer::Handler ApiHandler(ServedModel model, const PlanHeader& plan, const ServerOptions& options) {
  return std::bind_front(&Api::Handle, std::make_shared<Api>(std::move(model), plan, options));
}

absl::Status Serve(HttpServer& server, const ServedModel& model, const PlanHeader& plan, const ServerOptions& options) {
  server.OnSignal([&server, engine = model.engine, timeout = options.shutdown_timeout](int signal) {
    if (signal != SIGTERM) return engine->Stop();
    Log("Finishing the requests under way, for up to ", timeout.count(), " s");
    server.Drain(std::chrono::duration_cast<std::chrono::milliseconds>(timeout), [engine] { engine->Stop(); });
  });
  server.Start(ApiHandler(model, plan, options));
  Log("Serving ", model.names.front(), " on ", server.Url());
  absl::Status outcome = model.engine->WaitUntilEnded();
  server.Stop();
  return outcome;
}

}  // namespace vlmc
