#include "runtime/engine/engine.h"

#include <algorithm>
#include <future>
#include <utility>

#include "runtime/engine/stage_times.h"
#include "support/log.h"
#include "support/status.h"

namespace vlmc {
namespace {

static_assert(Scheduler::kMaxBatchesInFlight <= Device::kMaxJobsInFlight);

BatchLimits Lowered(BatchLimits limits, const EngineOptions& options) {
  limits.tokens = std::min(limits.tokens, options.max_batched_tokens);
  limits.sequences = std::min(options.max_sequences, limits.tokens);
  return limits;
}

}  // namespace

Engine::Engine(StepRunner runner, const Tokenizer* tokenizer, EngineOptions options)
    : options_(std::move(options)),
      tokenizer_(tokenizer),
      runner_(std::move(runner)),
      scheduler_(Lowered(runner_.limits(), options_), options_.memory.kv_pages, options_.caches,
                 options_.prefill_budget),
      thread_([this] { Run(); }) {}

Engine::~Engine() { Stop(); }

// A sequence keeps its pixels to its end, since it needs them again if it is preempted.
absl::Status Engine::CountPixels(std::vector<Request>& requests) {
  const uint64_t others = pixel_bytes_;
  uint64_t total = 0;
  std::shared_ptr<const VisualPrompt> counted;
  for (Request& request : requests) {
    if (request.visuals == nullptr) continue;
    if (const VisualPrompt* visuals = request.visuals.get(); visuals != counted.get()) {
      const uint64_t bytes = visuals->PixelBytes();
      total += bytes;
      pixel_bytes_ += bytes;
      counted = {visuals, [this, bytes, kept = request.visuals](const VisualPrompt*) { pixel_bytes_ -= bytes; }};
    }
    request.visuals = counted;
  }
  if (others == 0 || total == 0 || others + total <= options_.max_pixel_bytes) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat("the queue is full at ", HumanBytes(options_.max_pixel_bytes),
                                                   " of images and video; try again later"));
}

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
  if (count > options_.max_unfinished) {
    return InvalidField("n", "the request has ", count, " sequences, and the queue holds ", options_.max_unfinished);
  }
  if (unfinished_ + count > options_.max_unfinished) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the queue is full at ", options_.max_unfinished, " sequences; try again later"));
  }
  RETURN_IF_ERROR(CountPixels(requests));
  unfinished_ += count;
  const Ticket ticket = {.first = std::exchange(next_id_, next_id_ + count), .count = count};
  submissions_.push_back(
      {ticket.first, std::move(requests), std::make_shared<Listener>(std::move(listener)), Clock::now()});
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
  if (health_.ok() && busy_since_ && Clock::now() - *busy_since_ > options_.hang_timeout) {
    return absl::UnavailableError(
        absl::StrCat("the engine has not finished a step in ", options_.hang_timeout.count(), " s"));
  }
  return health_;
}

EngineStats Engine::stats() const {
  const std::lock_guard lock(mutex_);
  return stats_;
}

void Engine::Report(bool busy) {
  const Clock::time_point now = Clock::now();
  EngineStats stats = scheduler_.stats();
  const std::lock_guard lock(mutex_);
  stats.busy_seconds = stats_.busy_seconds + std::chrono::duration<double>(now - busy_since_.value_or(now)).count();
  stats_ = stats;
  busy_since_ = busy ? std::optional(now) : std::nullopt;
}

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
    (*stream.listener)({.index = stream.outputs.index(), .finish = FinishReason::kError, .error = error});
  }
  const std::lock_guard lock(mutex_);
  outcome_ = outcome;
  changed_.notify_all();
}

absl::Status Engine::SubmitSteps() {
  const int depth = options_.run_ahead ? Scheduler::kMaxBatchesInFlight : 1;
  while (scheduler_.batches_in_flight() < depth && scheduler_.Schedule(batch_)) {
    for (const auto& [id, cached_tokens] : scheduler_.TakeAdmissions()) {
      if (const auto stream = streams_.find(id); stream != streams_.end())
        stream->second.outputs.OnAdmitted(cached_tokens);
    }
    Report(/*busy=*/true);
    RETURN_IF_ERROR(runner_.Submit(batch_));
  }
  return absl::OkStatus();
}

absl::Status Engine::FinishStep() {
  ASSIGN_OR_RETURN(const auto samples, runner_.WaitForSamples());
  for (const auto& [owner, time] : runner_.TakeTowerTimes()) {
    if (const auto stream = streams_.find(owner); stream != streams_.end()) stream->second.outputs.AddTowerTime(time);
  }
  const auto tokens = scheduler_.Finish(samples);
  Report(scheduler_.batches_in_flight() > 0);
  for (const Scheduler::Token& token : tokens) Deliver(token);
  // The next step is running, and this is in time for its logits.
  return scheduler_.FillSampling(batch_) ? runner_.SubmitSampling(batch_) : absl::OkStatus();
}

absl::Status Engine::RunSteps() {
  while (TakeMessages(/*wait=*/streams_.empty() && scheduler_.batches_in_flight() == 0)) {
    RETURN_IF_ERROR(SubmitSteps());
    if (scheduler_.batches_in_flight() > 0) RETURN_IF_ERROR(FinishStep());
    if (scheduler_.batches_in_flight() == 0) Report(/*busy=*/false);
  }
  // Leaves the device idle for whoever closes it.
  while (scheduler_.batches_in_flight() > 0) RETURN_IF_ERROR(FinishStep());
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
    for (std::optional<int>* count : {&sampling.top_logprobs, &request.prompt_logprobs}) {
      if (*count) *count = std::min(**count, options_.vocab_size);
    }
    if (!request.ignore_eos) std::ranges::copy(options_.stop_token_ids, std::back_inserter(request.stop_token_ids));

    if (!request.max_tokens) request.max_tokens = options_.memory.context - static_cast<int>(request.prompt.size());

    const SequenceId id = submission.first + index;
    streams_.emplace(id, Stream{OutputStream(index++, request, tokenizer_, submission.time), submission.listener});
    scheduler_.Add(id, std::move(request));
  }
}

void Engine::Deliver(const Scheduler::Token& token) {
  Stream& stream = streams_.at(token.id);
  std::optional<Output> output = stream.outputs.Add(token);
  if (!output) return;
  if (output->finish == FinishReason::kNone) return (*stream.listener)(*std::move(output));
  // Its place in the queue is free by the time that the listener hears.
  const std::shared_ptr<const Listener> listener = std::move(stream.listener);
  Forget(token.id);
  (*listener)(*std::move(output));
}

void Engine::Forget(SequenceId id) {
  scheduler_.Cancel(id);
  unfinished_ -= static_cast<int>(streams_.erase(id));
}

}  // namespace vlmc
