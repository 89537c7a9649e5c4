#include "runtime/engine/engine.h"

#include <algorithm>
#include <future>
#include <utility>

#include "runtime/engine/stage_times.h"
#include "support/status.h"

namespace vlmc {
namespace {

static_assert(Scheduler::kMaxBatchesInFlight <= Device::kMaxJobsInFlight);

BatchLimits WithSequences(BatchLimits limits, int sequences) {
  limits.sequences = sequences;
  return limits;
}

}  // namespace

Engine::Engine(StepRunner runner, const Tokenizer* tokenizer, EngineOptions options)
    : options_(std::move(options)),
      tokenizer_(tokenizer),
      runner_(std::move(runner)),
      scheduler_(WithSequences(runner_.limits(), options_.max_sequences), options_.memory.kv_pages),
      thread_([this] { Run(); }) {}

Engine::~Engine() { Stop(); }

absl::StatusOr<Engine::Ticket> Engine::Submit(std::vector<Request> requests, Listener listener) {
  for (const Request& request : requests) {
    RETURN_IF_ERROR(CheckRequest(request, options_.vocab_size, options_.memory.context));
    if (request.visuals != nullptr) RETURN_IF_ERROR(InField("prompt", runner_.CheckFits(*request.visuals)));
    if (tokenizer_ == nullptr && !request.stop.empty()) {
      return InvalidField("stop", "the plan has no tokenizer; use stop_token_ids");
    }
  }
  const int count = static_cast<int>(requests.size());
  const std::lock_guard lock(mutex_);
  RETURN_IF_ERROR(health_);
  if (unfinished_ + count > options_.max_unfinished) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the queue is full at ", options_.max_unfinished, " sequences; try again later"));
  }
  unfinished_ += count;
  const Ticket ticket = {.first = std::exchange(next_id_, next_id_ + count), .count = count};
  submissions_.push_back({ticket.first, std::move(requests), std::make_shared<Listener>(std::move(listener))});
  changed_.notify_all();
  return ticket;
}

absl::Status Engine::Generate(std::vector<Request> requests, const Listener& listener) {
  struct Progress {
    size_t unfinished;
    absl::Status status;
    std::promise<absl::Status> result;
  };
  if (requests.empty()) return absl::OkStatus();
  const auto progress = std::make_shared<Progress>(requests.size());
  std::future<absl::Status> result = progress->result.get_future();
  const auto follow = [progress, &listener](Output output) {
    const FinishReason finish = output.finish;
    progress->status.Update(output.error);
    if (finish != FinishReason::kError) listener(std::move(output));
    if (finish != FinishReason::kNone && --progress->unfinished == 0) progress->result.set_value(progress->status);
  };
  RETURN_IF_ERROR(Submit(std::move(requests), follow).status());
  return result.get();
}

void Engine::Cancel(Ticket ticket) {
  const std::lock_guard lock(mutex_);
  cancellations_.push_back(ticket);
  changed_.notify_all();
}

void Engine::Stop() {
  std::unique_lock lock(mutex_);
  health_.Update(absl::UnavailableError("the engine has been stopped"));
  changed_.notify_all();
  changed_.wait(lock, [&] { return outcome_.has_value(); });
}

absl::Status Engine::health() const {
  const std::lock_guard lock(mutex_);
  return health_;
}

EngineStats Engine::stats() const { return {}; }

absl::Status Engine::WaitUntilEnded() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return outcome_.has_value(); });
  return outcome_.value_or(absl::OkStatus());
}

void Engine::Run() {
  const absl::Status outcome = InContext("the device failed", RunSteps());
  if (!outcome.ok()) {
    const std::lock_guard lock(mutex_);
    health_ = absl::UnavailableError(outcome.message());
  }
  // Nothing more can be submitted, so this takes in the last of it.
  TakeMessages(/*wait=*/false);
  const absl::Status error = health();
  for (const auto& [id, stream] : std::exchange(streams_, {})) {
    (*stream.listener)({.index = stream.index, .finish = FinishReason::kError, .error = error});
  }
  const std::lock_guard lock(mutex_);
  outcome_ = outcome;
  changed_.notify_all();
}

absl::Status Engine::RunSteps() {
  const int depth = options_.run_ahead ? Scheduler::kMaxBatchesInFlight : 1;
  Batch batch;
  while (TakeMessages(/*wait=*/streams_.empty() && scheduler_.batches_in_flight() == 0)) {
    while (scheduler_.batches_in_flight() < depth && scheduler_.Schedule(batch)) RETURN_IF_ERROR(runner_.Submit(batch));
    if (scheduler_.batches_in_flight() == 0) continue;
    ASSIGN_OR_RETURN(const auto samples, runner_.WaitForSamples());
    for (const auto& [owner, time] : runner_.TakeTowerTimes()) {
      if (const auto stream = streams_.find(owner); stream != streams_.end())
        stream->second.tower_ms += Milliseconds(time);
    }
    for (const Scheduler::Token& token : scheduler_.Finish(samples)) Deliver(token);
  }
  // Leaves the device idle for whoever closes it.
  while (scheduler_.batches_in_flight() > 0) {
    ASSIGN_OR_RETURN(const auto samples, runner_.WaitForSamples());
    scheduler_.Finish(samples);
  }
  return absl::OkStatus();
}

// Returns false once the engine is to end.
bool Engine::TakeMessages(bool wait) {
  std::unique_lock lock(mutex_);
  if (wait) changed_.wait(lock, [&] { return !submissions_.empty() || !cancellations_.empty() || !health_.ok(); });
  std::vector<Submission> submissions = std::exchange(submissions_, {});
  const std::vector<Ticket> cancellations = std::exchange(cancellations_, {});
  const bool healthy = health_.ok();
  lock.unlock();

  for (Submission& submission : submissions) Start(submission);
  for (const Ticket& ticket : cancellations) {
    for (int index = 0; index < ticket.count; ++index) Forget(ticket.first + index);
  }
  return healthy;
}

void Engine::Start(Submission& submission) {
  int index = 0;
  for (Request& request : submission.requests) {
    SamplingSettings& sampling = request.sampling;
    if (!sampling.seed) sampling.seed = seeds_();
    if (sampling.top_logprobs) sampling.top_logprobs = std::min(*sampling.top_logprobs, options_.vocab_size);
    if (!request.ignore_eos) std::ranges::copy(options_.stop_token_ids, std::back_inserter(request.stop_token_ids));

    Stream stream = {.index = index,
                     .listener = submission.listener,
                     .top_logprobs = sampling.top_logprobs.value_or(0),
                     .stops = StopStrings(std::move(request.stop))};
    if (tokenizer_ != nullptr) stream.decoder.emplace(*tokenizer_, request.skip_special_tokens, request.starts_text);
    const SequenceId id = submission.first + index++;
    streams_.emplace(id, std::move(stream));
    const int room = options_.memory.context - static_cast<int>(request.prompt.size());
    scheduler_.Add(id, {.prompt = std::move(request.prompt),
                        .visuals = std::move(request.visuals),
                        .max_tokens = request.max_tokens.value_or(room),
                        .stop_token_ids = std::move(request.stop_token_ids),
                        .sampling = std::move(sampling)});
  }
}

void Engine::Deliver(const Scheduler::Token& token) {
  Stream& stream = streams_.at(token.id);
  const ports::Sample& sample = *token.sample;
  Output output = {.index = stream.index,
                   .token = sample.token,
                   .logprob = sample.logprob,
                   .finish = token.finish,
                   .tower_ms = stream.tower_ms};
  if (token.finish == FinishReason::kError) {
    output.error = absl::InternalError("the model's logits are not finite; if the plan is f16, compile it with bf16");
  } else {
    for (int rank = 0; rank < stream.top_logprobs; ++rank) {
      output.top_logprobs.push_back({sample.top_tokens[rank], sample.top_logprobs[rank]});
    }
    if (stream.decoder) {
      std::string text = token.finish == FinishReason::kStop ? "" : stream.decoder->Push(sample.token);
      if (token.finish != FinishReason::kNone) text += stream.decoder->Flush();
      output.text = stream.stops.Push(text);
      if (token.finish != FinishReason::kNone) output.text += stream.stops.Flush();
      if (stream.stops.stopped()) output.finish = FinishReason::kStop;
    }
  }
  if (output.finish == FinishReason::kNone) return (*stream.listener)(std::move(output));
  // Its place in the queue is free by the time that the listener hears.
  const std::shared_ptr<const Listener> listener = std::move(stream.listener);
  Forget(token.id);
  (*listener)(std::move(output));
}

void Engine::Forget(SequenceId id) {
  scheduler_.Cancel(id);
  unfinished_ -= static_cast<int>(streams_.erase(id));
}

}  // namespace vlmc
