#include "runtime/server/call_intake.h"

#include <memory>
#include <utility>
#include <vector>

#include "runtime/server/call_reply.h"
#include "runtime/server/token_calls.h"
#include "support/status.h"

namespace vlmc {
namespace {

class Intake : public std::enable_shared_from_this<Intake> {
 public:
  Intake(Endpoint endpoint, std::string body, Caller caller, const ServedModel& model, Backlog& backlog)
      : endpoint_(endpoint), body_(std::move(body)), caller_(std::move(caller)), model_(model), backlog_(backlog) {
    ++backlog_.calls;
    Hold(std::ssize(body_));
  }
  Intake(const Intake&) = delete;
  Intake& operator=(const Intake&) = delete;
  ~Intake() {
    --backlog_.calls;
    backlog_.bytes -= held_bytes_;
  }

  void Start() { Continue(Lane::kText, &Intake::Read); }

 private:
  void Hold(int64_t bytes) {
    held_bytes_ += bytes;
    backlog_.bytes += bytes;
  }

  void Continue(Lane lane, absl::Status (Intake::*step)()) {
    caller_.exchange->Offload(lane, [self = shared_from_this(), step] {
      const bool abandoned = self->caller_.exchange->abandoned();
      absl::Status status = abandoned ? absl::CancelledError("the server is stopping") : ((*self).*step)();
      if (status.ok()) return;
      self->caller_.exchange->Post(
          [caller = self->caller_, status = std::move(status)] mutable { caller.Refuse(status); });
    });
  }

  absl::Status Answer(absl::StatusOr<std::string> body) {
    RETURN_IF_ERROR(body.status());
    caller_.times.End("write");
    caller_.exchange->Post(
        [caller = caller_, body = *std::move(body)] mutable { caller.Respond(200, std::move(body)); });
    return absl::OkStatus();
  }

  absl::Status Read() {
    if (endpoint_ == Endpoint::kDetokenize) return Answer(Detokenize(body_, model_));
    ASSIGN_OR_RETURN(draft_, ReadCall(endpoint_, std::exchange(body_, {}), model_));
    caller_.times.End("parse");
    if (!draft_.links.empty()) {
      Continue(MayWait(draft_.links) ? Lane::kDownloads : Lane::kPixels, &Intake::Fetch);
    } else if (draft_.grammar || (draft_.chat && draft_.chat->tools.choice != ToolChoice::kNone)) {
      Continue(Lane::kGrammars, &Intake::Finish);
    } else {
      return Finish();
    }
    return absl::OkStatus();
  }

  absl::Status Fetch() {
    const bool changes_lane = MayWait(draft_.links);
    ASSIGN_OR_RETURN(media_, FetchLinks(std::move(draft_.links), model_.media_policy, caller_.exchange->abandoned()));
    caller_.times.End("fetch");
    if (!changes_lane) return Finish();
    for (const Media& media : media_) {
      for (const auto& file : media.files) Hold(std::ssize(file));
    }
    Continue(Lane::kPixels, &Intake::Finish);
    return absl::OkStatus();
  }

  absl::Status Finish() {
    const std::atomic<bool>& cancel = caller_.exchange->abandoned();
    if (endpoint_ == Endpoint::kTokenize) {
      return Answer(FinishTokenize(std::move(draft_), std::move(media_), model_, caller_.times, cancel));
    }
    ASSIGN_OR_RETURN(ApiCall call, FinishCall(std::move(draft_), std::move(media_), model_, caller_.times, cancel));
    return SubmitAndReply(std::move(call), caller_, model_);
  }

  const Endpoint endpoint_;
  std::string body_;
  Caller caller_;
  const ServedModel& model_;
  Backlog& backlog_;
  int64_t held_bytes_ = 0;
  CallDraft draft_;
  std::vector<Media> media_;
};

}  // namespace

void StartCall(Endpoint endpoint, std::string body, Caller caller, const ServedModel& model, Backlog& backlog) {
  std::make_shared<Intake>(endpoint, std::move(body), std::move(caller), model, backlog)->Start();
}

}  // namespace vlmc
