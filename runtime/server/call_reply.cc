#include "runtime/server/call_reply.h"

#include <optional>
#include <utility>
#include <vector>

#include "runtime/server/reply_writer.h"
#include "support/status.h"

namespace vlmc {
namespace {

// It lives on the I/O thread.
class Reply : public std::enable_shared_from_this<Reply> {
 public:
  Reply(const ApiCall& call, Caller caller, const ServedModel& model)
      : caller_(std::move(caller)), writer_(call, model, caller_.id), engine_(*model.engine) {
    for (const Request& request : call.requests) {
      sequences_.push_back(
          {.prompt_tokens = std::ssize(request.prompt), .arrived = caller_.arrived, .admitted = Metrics::Clock::now()});
    }
  }

  // Outputs may come before this, even the last.
  void OnSubmitted(Engine::Ticket ticket) {
    if (ended_) return engine_.Cancel(ticket);
    ticket_ = ticket;
    caller_.exchange->OnDisconnect(std::bind_front(&Reply::OnDisconnect, shared_from_this()));
  }

  void OnOutput(Output output) {
    if (ended_) return;
    if (output.finish == FinishReason::kError) return Fail(output.error);
    caller_.metrics->CountToken(output, sequences_[output.index]);
    if (!std::exchange(prefilled_, true)) {
      caller_.times.EndPart("queue", output.queue_ms);
      if (output.tower_ms > 0) caller_.times.EndPart("tower", output.tower_ms);
      caller_.times.End("prefill");
    }
    if (const std::optional<std::string> chunk = writer_.Add(std::move(output))) {
      streaming_ = true;
      caller_.exchange->SendEvent(*chunk, /*last=*/false);
    }
    if (ended_ || !writer_.finished()) return;
    End();
    if (streaming_) return EndStream(200, writer_.format().include_usage ? writer_.UsageChunk() : "");
    // With logprobs, a body can be large enough to stall other streams.
    caller_.exchange->Offload(Lane::kReplies, [self = shared_from_this()] {
      self->caller_.exchange->Post(
          [self, body = self->writer_.Body()] mutable { self->caller_.Respond(200, std::move(body)); });
    });
  }

 private:
  void End() {
    ended_ = true;
    caller_.times.End(prefilled_ ? "generate" : "queue");
    caller_.tokens = writer_.Summary();
  }

  void OnDisconnect() {
    if (ended_) return;
    End();
    engine_.Cancel(*ticket_);
    caller_.Report(Caller::kClientLeft);
  }

  void Fail(const absl::Status& error) {
    End();
    if (ticket_) engine_.Cancel(*ticket_);
    const int status = HttpStatusOf(error);
    streaming_ ? EndStream(status, ErrorBody(status, error)) : caller_.Respond(status, ErrorBody(status, error));
  }

  void EndStream(int status, std::string_view last_event) {
    if (!last_event.empty()) caller_.exchange->SendEvent(last_event, /*last=*/false);
    caller_.exchange->SendEvent("[DONE]", /*last=*/true);
    caller_.Report(status);
  }

  Caller caller_;
  ReplyWriter writer_;
  Engine& engine_;
  std::vector<Metrics::Sequence> sequences_;
  std::optional<Engine::Ticket> ticket_;
  bool prefilled_ = false;
  bool streaming_ = false;
  bool ended_ = false;  // The connection may now be serving another request.
};

}  // namespace

absl::Status SubmitAndReply(ApiCall call, const Caller& caller, const ServedModel& model) {
  const auto reply = std::make_shared<Reply>(call, caller, model);
  const auto listener = [exchange = caller.exchange, reply](Output output) {
    exchange->Post([reply, output = std::move(output)] mutable { reply->OnOutput(std::move(output)); });
  };
  ASSIGN_OR_RETURN(const Engine::Ticket ticket, model.engine->Submit(std::move(call.requests), listener));
  caller.exchange->Post([reply, ticket] { reply->OnSubmitted(ticket); });
  return absl::OkStatus();
}

}  // namespace vlmc
