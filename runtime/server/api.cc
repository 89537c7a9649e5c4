#include "runtime/server/api.h"

#include <algorithm>
#include <array>
#include <ctime>
#include <optional>
#include <utility>

#include "absl/strings/match.h"
#include "openssl/crypto.h"
#include "runtime/server/api_error.h"
#include "runtime/server/reply_writer.h"
#include "support/digest.h"
#include "support/json.h"
#include "support/log.h"
#include "support/status.h"

namespace vlmc {
namespace {

using Exchange = std::shared_ptr<HttpExchange>;
void RespondWithError(HttpExchange& exchange, const absl::Status& error) {
  const int status = HttpStatusOf(error);
  exchange.Respond(status, ErrorBody(status, error));
}

// Carries one call's outputs to its client. It lives on the I/O thread.
class Reply : public std::enable_shared_from_this<Reply> {
 public:
  Reply(Exchange exchange, ReplyWriter writer, StageTimes times, Engine& engine)
      : exchange_(std::move(exchange)), writer_(std::move(writer)), times_(std::move(times)), engine_(engine) {}

  // Outputs may come before this, even the last.
  void OnSubmitted(Engine::Ticket ticket) {
    if (ended_) return engine_.Cancel(ticket);
    ticket_ = ticket;
    exchange_->OnDisconnect([&engine = engine_, ticket] { engine.Cancel(ticket); });
  }

  void OnOutput(Output output) {
    if (ended_) return;
    if (output.finish == FinishReason::kError) return Fail(output.error);
    if (!std::exchange(prefilled_, true)) {
      output.tower_ms > 0 ? times_.EndBoth("tower", output.tower_ms, "prefill") : times_.End("prefill");
    }
    if (const std::optional<std::string> chunk = writer_.Add(std::move(output))) {
      streaming_ = true;
      exchange_->SendEvent(*chunk, /*last=*/false);
    }
    if (!writer_.finished()) return;
    ended_ = true;
    times_.End("generate");
    if (streaming_) {
      EndStream(writer_.format().include_usage ? writer_.UsageChunk() : "");
      return LogTimes();
    }
    // With logprobs, a body can be large enough to stall other streams.
    exchange_->Offload(Lane::kText, [self = shared_from_this()] {
      self->exchange_->Post(
          [self, body = self->writer_.Body()]() mutable { self->exchange_->Respond(200, std::move(body)); });
      self->LogTimes();
    });
  }

 private:
  void LogTimes() const { Log(writer_.Summary(), "; ms: ", times_.text()); }

  void Fail(const absl::Status& error) {
    ended_ = true;
    if (ticket_) engine_.Cancel(*ticket_);
    if (!streaming_) return RespondWithError(*exchange_, error);
    EndStream(ErrorBody(HttpStatusOf(error), error));
  }

  void EndStream(std::string_view last_event) {
    if (!last_event.empty()) exchange_->SendEvent(last_event, /*last=*/false);
    exchange_->SendEvent("[DONE]", /*last=*/true);
  }

  const Exchange exchange_;
  ReplyWriter writer_;
  StageTimes times_;
  Engine& engine_;
  std::optional<Engine::Ticket> ticket_;
  bool prefilled_ = false;
  bool streaming_ = false;
  bool ended_ = false;  // The connection may now be serving another request.
};

// Takes one call from its body to the engine, each step on the lane that suits it.
class Intake : public std::enable_shared_from_this<Intake> {
 public:
  Intake(Exchange exchange, Endpoint endpoint, std::string body, const ServedModel& model)
      : exchange_(std::move(exchange)), endpoint_(endpoint), body_(std::move(body)), model_(model) {}

  void Start() { Continue(Lane::kText, &Intake::Read); }

 private:
  void Continue(Lane lane, absl::Status (Intake::*step)()) {
    exchange_->Offload(lane, [self = shared_from_this(), step] {
      const absl::Status status = ((*self).*step)();
      if (!status.ok())
        self->exchange_->Post([exchange = self->exchange_, status] { RespondWithError(*exchange, status); });
    });
  }

  absl::Status Read() {
    ASSIGN_OR_RETURN(draft_, ReadCall(endpoint_, std::string(std::move(body_)), model_));
    times_.End("parse");
    if (draft_.links.empty()) return Submit();
    Continue(MayWait(draft_.links) ? Lane::kDownloads : Lane::kPixels, &Intake::Fetch);
    return absl::OkStatus();
  }

  absl::Status Fetch() {
    const bool changes_lane = MayWait(draft_.links);
    ASSIGN_OR_RETURN(media_, FetchLinks(std::move(draft_.links), model_.media_policy, exchange_->abandoned()));
    times_.End("fetch");
    if (!changes_lane) return Submit();
    Continue(Lane::kPixels, &Intake::Submit);
    return absl::OkStatus();
  }

  absl::Status Submit() {
    ASSIGN_OR_RETURN(ApiCall call,
                     FinishCall(std::move(draft_), std::move(media_), model_, times_, exchange_->abandoned()));
    const auto reply = std::make_shared<Reply>(exchange_, ReplyWriter(call, model_), std::move(times_), *model_.engine);
    const auto listener = [exchange = exchange_, reply](Output output) {
      exchange->Post([reply, output = std::move(output)]() mutable { reply->OnOutput(std::move(output)); });
    };
    ASSIGN_OR_RETURN(const Engine::Ticket ticket, model_.engine->Submit(std::move(call.requests), listener));
    exchange_->Post([reply, ticket] { reply->OnSubmitted(ticket); });
    return absl::OkStatus();
  }

  const Exchange exchange_;
  const Endpoint endpoint_;
  std::string body_;
  const ServedModel& model_;
  StageTimes times_;
  CallDraft draft_;
  std::vector<Media> media_;
};

class Api {
 public:
  Api(ServedModel model, const std::string& api_key) : model_(std::move(model)) {
    if (!api_key.empty()) key_ = DigestOf(AsBytes(api_key));
  }

  void Handle(HttpRequest request, const Exchange& exchange) const {
    const auto* route = std::ranges::find(kRoutes, request.path, &Route::path);
    const bool found = route != kRoutes.end();
    if (!(found && route->is_public) && !IsAuthorized(request.authorization)) {
      return RespondWithError(*exchange,
                              absl::UnauthenticatedError("the API key is wrong or missing; send it as a Bearer token"));
    }
    if (!found) return RespondWithError(*exchange, absl::NotFoundError("there is no route " + Excerpt(request.path)));
    if (request.method != route->method) {
      return exchange->Respond(405, ErrorBody(405, Invalid(route->path, " takes ", route->method)));
    }
    (this->*route->answer)(request, exchange);
  }

 private:
  struct Route {
    std::string_view method;
    std::string_view path;
    void (Api::*answer)(HttpRequest&, const Exchange&) const;
    bool is_public = false;
  };
  static const std::array<Route, 4> kRoutes;

  // Digests are compared, so the time taken tells nothing of the key, not even its length.
  bool IsAuthorized(std::string_view authorization) const {
    constexpr std::string_view kScheme = "Bearer ";
    if (!key_) return true;
    if (!absl::StartsWithIgnoreCase(authorization, kScheme)) return false;
    return CRYPTO_memcmp(DigestOf(AsBytes(authorization.substr(kScheme.size()))).data(), key_->data(), key_->size()) ==
           0;
  }

  void Health(HttpRequest&, const Exchange& exchange) const {
    const absl::Status health = model_.engine->health();
    health.ok() ? exchange->Respond(200, R"({"status":"ok"})") : RespondWithError(*exchange, health);
  }

  void Models(HttpRequest&, const Exchange& exchange) const {
    Json models = Json::array();
    for (const std::string& name : model_.names) {
      models.push_back({{"id", name},
                        {"object", "model"},
                        {"created", started_},
                        {"owned_by", "vlmc"},
                        {"max_model_len", model_.engine->options().memory.context}});
    }
    exchange->Respond(200, WriteJson({{"object", "list"}, {"data", std::move(models)}}));
  }

  template <Endpoint kEndpoint>
  void Generate(HttpRequest& request, const Exchange& exchange) const {
    std::make_shared<Intake>(exchange, kEndpoint, std::move(request.body), model_)->Start();
  }

  ServedModel model_;
  std::optional<Digest> key_;
  std::time_t started_ = std::time(nullptr);
};

const std::array<Api::Route, 4> Api::kRoutes = {{
    {.method = "GET", .path = "/health", .answer = &Api::Health, .is_public = true},
    {.method = "GET", .path = "/v1/models", .answer = &Api::Models},
    {.method = "POST", .path = "/v1/chat/completions", .answer = &Api::Generate<Endpoint::kChat>},
    {.method = "POST", .path = "/v1/completions", .answer = &Api::Generate<Endpoint::kCompletions>},
}};

}  // namespace

HttpServer::Handler ApiHandler(ServedModel model, const std::string& api_key) {
  return std::bind_front(&Api::Handle, std::make_shared<const Api>(std::move(model), api_key));
}

absl::Status Serve(HttpServer& server, const ServedModel& model, const std::string& api_key) {
  server.OnSignal([engine = model.engine] { engine->Stop(); });
  server.Start(ApiHandler(model, api_key));
  Log("Serving ", model.names.front(), " on ", server.Url());
  absl::Status outcome = model.engine->WaitUntilEnded();
  server.Stop();
  return outcome;
}

}  // namespace vlmc
