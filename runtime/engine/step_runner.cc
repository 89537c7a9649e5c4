#include "runtime/engine/step_runner.h"

#include <algorithm>
#include <functional>
#include <limits>

#include "plan/limits.h"
#include "plan/plan_file.h"
#include "support/math.h"
#include "support/status.h"

namespace vlmc {
namespace {

constexpr int64_t kUnlimited = std::numeric_limits<int32_t>::max();

template <typename T>
Job::Input InputOf(std::string_view port, const std::vector<T>& values) {
  return {port, std::as_bytes(std::span(values))};
}

}  // namespace

absl::Status NoTextModel() {
  return Invalid("the plan holds no text model; compile one with `vlmc compile MODEL -o model.plan`");
}

std::vector<StepRunner::Bucket> StepRunner::BucketsOf(const fb::Program& program, std::string_view name) {
  std::vector<Bucket> buckets;
  for (uint32_t index = 0; index < program.entries()->size(); ++index) {
    const fb::Entry& entry = *program.entries()->Get(index);
    if (entry.name()->string_view() != name) continue;
    Bucket& bucket = buckets.emplace_back(Bucket{.entry = static_cast<int>(index)});
    std::ranges::transform(kSizeNames, bucket.most.begin(), [&](std::string_view size) {
      return static_cast<int32_t>(std::clamp<int64_t>(LimitOf(entry, size).value_or(kUnlimited), 0, kUnlimited));
    });
  }
  return buckets;
}

absl::StatusOr<StepRunner> StepRunner::Create(const fb::Program& program, Device& device) {
  StepRunner runner(device);
  runner.forward_ = BucketsOf(program, ports::kForward);
  runner.logits_ = BucketsOf(program, ports::kLogits);
  runner.sample_ = BucketsOf(program, ports::kSample);
  const fb::TextModel* text = program.text();
  if (text == nullptr || runner.forward_.empty() || runner.logits_.empty() || runner.sample_.empty()) {
    return NoTextModel();
  }

  // The last bucket is the dearest, and takes whatever the others do not.
  const Sizes& forward = runner.forward_.back().most;
  const Sizes& sample = runner.sample_.back().most;
  const int rows = std::min(runner.logits_.back().most[kRows], sample[kRows]);
  const BatchLimits limits = {.tokens = forward[kTokens],
                              .query_tokens = forward[kQueryTokens],
                              .sequences = std::min({forward[kSequences], forward[kTokens], rows}),
                              .pages = forward[kPages],
                              .adjustments = sample[kAdjustments],
                              .page_tokens = static_cast<int>(program.page_tokens()),
                              .rows = rows,
                              .vocab_size = text->vocab_size()};
  if (std::min({limits.sequences, limits.query_tokens, limits.page_tokens, text->vocab_size()}) < 1 ||
      text->max_model_len() < kMinContext || program.page_bytes() == 0 || limits.adjustments < text->vocab_size() ||
      limits.pages < CeilDiv(text->max_model_len(), limits.page_tokens)) {
    return Invalid("the plan's limits leave no room for a sequence; compile it again");
  }
  runner.limits_ = limits;

  if (text->vision() != nullptr) RETURN_IF_ERROR(runner.FindPools(program, *text->vision()));
  return runner;
}

absl::Status StepRunner::FindPools(const fb::Program& program, const fb::VisionModel& vision) {
  vision_ = BucketsOf(program, ports::kVision);
  limits_.pool_rows = vision.pool_rows();
  const auto too_large = [&](const Bucket& bucket) { return bucket.most[kVisualTokens] > limits_.pool_rows; };
  if (vision_.empty() || limits_.pool_rows < 1 || std::ranges::any_of(vision_, too_large)) {
    return Invalid("the plan's limits leave no room for an image; compile it again");
  }
  for (int index = 0; index < vision.results(); ++index) {
    const std::string name = absl::StrCat(ports::kVisualPoolPrefix, index);
    const auto port = std::find_if(program.ports()->begin(), program.ports()->end(),
                                   [&](const fb::Port* other) { return other->name()->string_view() == name; });
    if (port == program.ports()->end()) return Invalid("the plan has no port '", name, "'; compile it again");
    pools_.push_back({.result = absl::StrCat(ports::kVisualPrefix, index),
                      .pool = name,
                      .row_bytes = port->bytes() / limits_.pool_rows});
  }
  return absl::OkStatus();
}

const StepRunner::Bucket* StepRunner::CheapestFor(const std::vector<Bucket>& buckets, const Sizes& sizes) {
  const auto found = std::ranges::find_if(
      buckets, [&](const Bucket& bucket) { return std::ranges::equal(sizes, bucket.most, std::less_equal()); });
  return found == buckets.end() ? nullptr : &*found;
}

absl::StatusOr<int> StepRunner::EntryFor(const VisualPiece& piece) const {
  Sizes sizes{};
  sizes[kPatches] = piece.patches;
  sizes[kVisualTokens] = piece.tokens;
  if (const Bucket* bucket = CheapestFor(vision_, sizes)) return bucket->entry;
  return Invalid("an image of ", piece.tokens, " tokens is beyond the plan's limit of ",
                 vision_.empty() ? 0 : vision_.back().most[kVisualTokens]);
}

absl::Status StepRunner::CheckFits(const VisualPrompt& prompt) const {
  for (const VisualPiece& piece : prompt.pieces) RETURN_IF_ERROR(EntryFor(piece).status());
  return absl::OkStatus();
}

void StepRunner::Measure(const Batch& batch) {
  sizes_[kTokens] = static_cast<int32_t>(batch.token_ids.size());
  sizes_[kSequences] = static_cast<int32_t>(batch.sequences.size());
  sizes_[kPages] = static_cast<int32_t>(batch.pages.size());
  sizes_[kRows] = static_cast<int32_t>(batch.logit_rows.size());
  sizes_[kAdjustments] = 0;
  sizes_[kQueryTokens] = 0;
  sizes_[kContextTokens] = 0;
  for (const ports::SequenceRow& row : batch.sequences) {
    sizes_[kQueryTokens] = std::max(sizes_[kQueryTokens], row.token_count);
    sizes_[kContextTokens] = std::max(sizes_[kContextTokens], row.context_length);
  }
}

void StepRunner::FindSlots(const Batch& batch) {
  const int page_tokens = limits_.page_tokens;
  slots_.clear();
  for (const ports::SequenceRow& row : batch.sequences) {
    for (int index = row.context_length - row.token_count; index < row.context_length; ++index) {
      slots_.push_back(batch.pages[row.first_page + index / page_tokens] * page_tokens + index % page_tokens);
    }
  }
}

absl::Status StepRunner::AddEntry(const std::vector<Bucket>& buckets) {
  if (const Bucket* bucket = CheapestFor(buckets, sizes_)) {
    job_.entries.push_back(bucket->entry);
    return absl::OkStatus();
  }
  return Invalid("a step of ", sizes_[kTokens], " tokens in ", sizes_[kSequences], " sequences and ", sizes_[kPages],
                 " pages is beyond the plan's limits of ", limits_.tokens, ", ", limits_.sequences, " and ",
                 limits_.pages);
}

absl::Status StepRunner::PrepareEncoding(const Batch::Encoding& encoding) {
  const VisualPiece& piece = *encoding.piece;
  ASSIGN_OR_RETURN(const int entry, EntryFor(piece));
  job_ = {.entries = {entry}, .steps = encoding.steps};
  if (encoding.steps.starts()) job_.inputs = piece.Inputs();
  if (!encoding.steps.finishes()) return absl::OkStatus();
  for (const Pool& pool : pools_) {
    job_.copies.push_back({.from = pool.result,
                           .to = pool.pool,
                           .offset = encoding.first_row * pool.row_bytes,
                           .bytes = piece.tokens * pool.row_bytes});
  }
  return absl::OkStatus();
}

// Keeps the storage.
void StepRunner::ClearJob() {
  job_.entries.clear();
  job_.inputs.clear();
  job_.reads.clear();
  job_.copies.clear();
  job_.steps = {};
}

void StepRunner::AddSize(Size size) {
  job_.inputs.push_back({kSizeNames[size], std::as_bytes(std::span(&sizes_[size], 1))});
}

absl::Status StepRunner::PrepareTokens(const Batch& batch) {
  Measure(batch);
  FindSlots(batch);
  ClearJob();
  job_.inputs = {InputOf(ports::kTokenIds, batch.token_ids), InputOf(ports::kPositions, batch.positions),
                 InputOf(ports::kKvSlots, slots_),           InputOf(ports::kSequences, batch.sequences),
                 InputOf(ports::kPages, batch.pages),        InputOf(ports::kLogitRows, batch.logit_rows)};
  for (const Size size : {kTokens, kSequences, kPages, kRows}) AddSize(size);
  if (!vision_.empty()) job_.inputs.push_back(InputOf(ports::kVisualRows, batch.visual_rows));

  RETURN_IF_ERROR(AddEntry(forward_));
  if (batch.logit_rows.empty()) return absl::OkStatus();
  RETURN_IF_ERROR(AddEntry(logits_));
  if (!batch.sampling.empty()) return PrepareSampling(batch);
  if (!batch.samples_later)
    job_.reads.push_back({ports::kLogits, batch.logit_rows.size() * limits_.vocab_size * sizeof(float)});
  return absl::OkStatus();
}

absl::Status StepRunner::PrepareSampling(const Batch& batch) {
  sizes_[kAdjustments] = static_cast<int32_t>(batch.adjustments.size());
  AddSize(kAdjustments);
  job_.inputs.insert(job_.inputs.end(),
                     {InputOf(ports::kSampling, batch.sampling), InputOf(ports::kAdjustments, batch.adjustments),
                      InputOf(ports::kMasks, batch.masks)});
  job_.reads.push_back({ports::kSamples, batch.sampling.size() * sizeof(ports::Sample)});
  return AddEntry(sample_);
}

absl::Status StepRunner::SubmitSampling(const Batch& batch) {
  ClearJob();
  AddSize(kRows);
  RETURN_IF_ERROR(PrepareSampling(batch));
  return SubmitJob({.ends_batch = true});
}

absl::Status StepRunner::Submit(const Batch& batch) {
  const bool has_tokens = !batch.token_ids.empty();
  for (const Batch::Encoding& encoding : batch.encodings) {
    RETURN_IF_ERROR(PrepareEncoding(encoding));
    RETURN_IF_ERROR(SubmitJob({.ends_batch = !has_tokens && &encoding == &batch.encodings.back(),
                               .tower = TowerTime{.owner = encoding.owner}}));
  }
  if (!has_tokens) return absl::OkStatus();
  RETURN_IF_ERROR(PrepareTokens(batch));
  return SubmitJob({.ends_batch = !batch.samples_later});
}

absl::Status StepRunner::SubmitJob(Flight flight) {
  if (in_flight_.size() == Device::kMaxJobsInFlight) {
    ASSIGN_OR_RETURN(const std::optional<Bytes> result, WaitForJob());
    if (result) early_.emplace_back(result->begin(), result->end());
  }
  const Clock::time_point start = Clock::now();
  RETURN_IF_ERROR(device_->Submit(job_));
  device_returned_ = Clock::now();
  if (flight.tower) flight.tower->time = device_returned_ - start;
  in_flight_.push_back(flight);
  return absl::OkStatus();
}

// Returns a batch's result if the job was its last.
absl::StatusOr<std::optional<Bytes>> StepRunner::WaitForJob() {
  const Flight flight = in_flight_.front();
  in_flight_.erase(in_flight_.begin());
  ASSIGN_OR_RETURN(const std::vector<Bytes> reads, device_->Wait());
  const Clock::time_point idle_since = std::exchange(device_returned_, Clock::now());
  if (flight.tower) tower_times_.push_back({flight.tower->owner, flight.tower->time + (device_returned_ - idle_since)});
  if (!flight.ends_batch) return std::nullopt;
  return reads.empty() ? Bytes() : reads.front();
}

absl::StatusOr<Bytes> StepRunner::WaitForBatch() {
  if (!early_.empty()) {
    returned_ = std::move(early_.front());
    early_.pop_front();
    return returned_;
  }
  while (!in_flight_.empty()) {
    ASSIGN_OR_RETURN(const std::optional<Bytes> result, WaitForJob());
    if (result) return *result;
  }
  return absl::FailedPreconditionError("there is no batch to wait for");
}

}  // namespace vlmc
