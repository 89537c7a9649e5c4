#include "runtime/batch/batch_job.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "runtime/batch/batch_input.h"
#include "runtime/batch/batch_progress.h"
#include "runtime/batch/result_file.h"
#include "runtime/server/reply_writer.h"
#include "support/parallel.h"
#include "support/status.h"

namespace vlmc {
namespace {

using Clock = std::chrono::steady_clock;

// No line is begun while the prompts that wait for the engine hold this much.
constexpr int64_t kMaxWaitingBytes = int64_t{1} << 30;

// A line on its way from the input to the output.
struct Work {
  LineLabel label;
  std::unique_ptr<ReplyWriter> writer;  // Null if it never reached the engine.
  BatchResult refusal;                  // Why not.
  int64_t sequences = 1;

  // The engine's thread has these until the last sequence ends.
  int64_t waiting_bytes = 0;
  int64_t ended = 0;
  std::vector<Output> outputs;
};

int64_t BytesOf(const ApiCall& call) {
  int64_t bytes = 0;
  for (const Request& request : call.requests) bytes += std::ssize(request.prompt) * int64_t{sizeof(int32_t)};
  // Only a chat has images, and its choices share them.
  if (const std::shared_ptr<const VisualPrompt>& visuals = call.requests.front().visuals) {
    bytes += static_cast<int64_t>(visuals->PixelBytes());
  }
  return bytes;
}

BatchResult ResultOf(Work& work) {
  if (!work.writer) return std::move(work.refusal);
  for (Output& output : work.outputs) {
    if (output.finish == FinishReason::kError) return BatchResult::Failure(work.label, output.error);
    work.writer->Add(std::move(output));
  }
  return BatchResult::Answer(work.label, work.writer->Body());
}

// Feeders prepare lines and submit them, so that a full batch always waits behind the one that runs. The calling thread
// writes the results.
class BatchJob {
 public:
  BatchJob(BatchInput input, ResultFile results, const ServedModel& model)
      : model_(model), input_(std::move(input)), results_(std::move(results)) {}

  absl::Status Run() {
    std::vector<std::jthread> feeders(feeders_);
    for (std::jthread& feeder : feeders) feeder = std::jthread(&BatchJob::Feed, this);
    absl::Status status = WriteResults();
    if (status.ok()) return results_.Sync();
    Update([&] { stopping_ = true; });
    model_.engine->Stop();  // Its listeners point here.
    return status;
  }

 private:
  // Changes what `mutex_` guards.
  void Update(absl::FunctionRef<void()> change) {
    const std::scoped_lock lock(mutex_);
    change();
    changed_.notify_all();
  }

  void Feed() {
    absl::StatusOr<bool> more = true;
    while (more.value_or(false) && WaitForRoom()) more = FeedLine();
    Update([&] {
      --feeders_;
      input_status_.Update(more.status());
    });
  }

  bool WaitForRoom() {
    const int64_t most = int64_t{2} * model_.engine->options().max_sequences;
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return stopping_ || (unwritten_ < most && waiting_bytes_ < kMaxWaitingBytes); });
    return !stopping_;
  }

  absl::StatusOr<std::optional<BatchLine>> NextUnanswered() {
    const std::scoped_lock lock(input_mutex_);
    while (!stopping_) {
      ASSIGN_OR_RETURN(std::optional<BatchLine> line, input_.Next());
      if (!line) break;
      ASSIGN_OR_RETURN(const bool answered, results_.Had(line->label.id));
      if (!answered) return line;
    }
    return std::nullopt;
  }

  // False at the end of the input.
  absl::StatusOr<bool> FeedLine() {
    ASSIGN_OR_RETURN(std::optional<BatchLine> line, NextUnanswered());
    if (!line) return false;
    const auto refuse = line->request.ok() ? BatchResult::Failure : BatchResult::BadLine;
    const absl::Status status =
        line->request.ok() ? Start(line->label, *std::move(line->request)) : line->request.status();
    if (status.ok()) return true;
    const auto work = std::make_shared<Work>();
    work->refusal = refuse(line->label, status);
    Update([&] {
      unwritten_ += work->sequences;
      ended_.push_back(work);
    });
    return true;
  }

  absl::Status Start(const LineLabel& label, BatchRequest request) {
    ASSIGN_OR_RETURN(CallDraft draft, ReadParsedCall(request.endpoint, std::move(request.body), model_));
    if (draft.format.stream) return InvalidField("stream", "a batch cannot stream; leave it out");
    ASSIGN_OR_RETURN(std::vector<Media> media, FetchLinks(std::move(draft.links), model_.media_policy, stopping_));
    StageTimes times;
    ASSIGN_OR_RETURN(const ApiCall call, FinishCall(std::move(draft), std::move(media), model_, times, stopping_));

    const int64_t sequences = std::ssize(call.requests);
    const int64_t bytes = BytesOf(call);
    const auto work = std::make_shared<Work>(Work{.label = label, .sequences = sequences, .waiting_bytes = bytes});
    work->writer = std::make_unique<ReplyWriter>(call, model_, label.id);
    const auto count = [&](int sign) {
      Update([&] {
        unwritten_ += sign * sequences;
        waiting_bytes_ += sign * bytes;
      });
    };
    count(1);
    absl::Status status = Submit(call.requests, std::bind_front(&BatchJob::OnOutput, this, work));
    if (!status.ok()) count(-1);
    return status;
  }

  // A full queue is no fault of a line that would fit in it.
  absl::Status Submit(const std::vector<Request>& requests, const Engine::Listener& listener) const {
    const bool fits = std::ssize(requests) <= model_.engine->options().max_unfinished;
    while (true) {
      absl::Status status = model_.engine->Submit(requests, listener).status();
      if (!absl::IsResourceExhausted(status) || !fits || stopping_) return status;
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
  }

  void OnOutput(const std::shared_ptr<Work>& work, Output output) {
    if (work->outputs.empty()) Update([&] { waiting_bytes_ -= work->waiting_bytes; });
    ++tokens_;
    work->ended += output.finish == FinishReason::kNone ? 0 : 1;
    work->outputs.push_back(std::move(output));
    if (work->ended == work->sequences) Update([&] { ended_.push_back(work); });
  }

  absl::Status WriteResults() {
    const BatchProgress progress(input_.lines(), results_.counts().lines);
    Clock::time_point next_report = Clock::now() + progress.interval();
    std::unique_lock lock(mutex_);
    const auto done = [&] { return !input_status_.ok() || (feeders_ == 0 && unwritten_ == 0); };
    while (!done()) {
      changed_.wait_until(lock, next_report, [&] { return !ended_.empty() || done(); });
      const std::vector<std::shared_ptr<Work>> ended = std::exchange(ended_, {});
      lock.unlock();
      // A line that failed with the engine is not written, so that the next run takes it up.
      RETURN_IF_ERROR(model_.engine->health());
      for (const std::shared_ptr<Work>& work : ended) RETURN_IF_ERROR(results_.Append(ResultOf(*work)));
      if (Clock::now() >= next_report) {
        RETURN_IF_ERROR(results_.Sync());
        progress.Show(results_.counts(), tokens_);
        next_report = Clock::now() + progress.interval();
      }
      lock.lock();
      for (const std::shared_ptr<Work>& work : ended) unwritten_ -= work->sequences;
      changed_.notify_all();
    }
    progress.Show(results_.counts(), tokens_);
    return input_status_;
  }

  const ServedModel& model_;
  std::mutex input_mutex_;
  BatchInput input_;
  ResultFile results_;
  std::atomic<bool> stopping_ = false;
  std::atomic<int64_t> tokens_ = 0;

  std::mutex mutex_;  // Guards what follows.
  std::condition_variable changed_;
  int feeders_ = std::clamp(AvailableProcessors() / 2, 4, 16);
  absl::Status input_status_;
  int64_t unwritten_ = 0;      // Sequences.
  int64_t waiting_bytes_ = 0;  // Of the lines that have no token yet.
  std::vector<std::shared_ptr<Work>> ended_;
};

}  // namespace

absl::Status CheckBatchFiles(const BatchFiles& files) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  if (access(files.input.c_str(), R_OK) != 0) return absl::ErrnoToStatus(errno, "cannot read " + files.input.string());
  for (const fs::path& path : {files.input, files.output}) {
    if (fs::exists(path, ignored) && !fs::is_regular_file(path, ignored)) {
      return Invalid(path.string(), " is not a plain file; a batch needs files that it can read again to resume");
    }
  }
  if (fs::equivalent(files.input, files.output, ignored)) {
    return Invalid(files.output.string(), " is the batch's input; choose another -o");
  }
  const fs::path written = fs::exists(files.output, ignored) ? files.output : files.output.parent_path() / ".";
  if (access(written.c_str(), W_OK) != 0) return absl::ErrnoToStatus(errno, "cannot write " + files.output.string());
  return absl::OkStatus();
}

absl::Status RunBatch(const BatchFiles& files, const ServedModel& model) {
  ASSIGN_OR_RETURN(BatchInput input, BatchInput::Open(files.input));
  ASSIGN_OR_RETURN(ResultFile results, ResultFile::Open(files.output, input));
  return BatchJob(std::move(input), std::move(results), model).Run();
}

}  // namespace vlmc
