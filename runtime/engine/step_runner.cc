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
  const BatchLimits limits = {
      .tokens = forward[kTokens],
      .query_tokens = forward[kQueryTokens],
      .sequences = std::min({forward[kSequences], forward[kTokens], runner.logits_.back().most[kRows], sample[kRows]}),
      .pages = forward[kPages],
      .adjustments = sample[kAdjustments],
      .page_tokens = static_cast<int>(program.page_tokens())};
  if (std::min({limits.sequences, limits.query_tokens, limits.page_tokens, text->vocab_size()}) < 1 ||
      text->max_model_len() < kMinContext || program.page_bytes() == 0 || limits.adjustments < text->vocab_size() ||
      limits.pages < CeilDiv(text->max_model_len(), limits.page_tokens)) {
    return Invalid("the plan's limits leave no room for a sequence; compile it again");
  }
  runner.limits_ = limits;
  runner.vocab_size_ = text->vocab_size();
  return runner;
}

void StepRunner::Measure(const Batch& batch) {
  sizes_[kTokens] = static_cast<int32_t>(batch.token_ids.size());
  sizes_[kSequences] = static_cast<int32_t>(batch.sequences.size());
  sizes_[kPages] = static_cast<int32_t>(batch.pages.size());
  sizes_[kRows] = static_cast<int32_t>(batch.logit_rows.size());
  sizes_[kAdjustments] = static_cast<int32_t>(batch.adjustments.size());
  sizes_[kQueryTokens] = 0;
  for (const ports::SequenceRow& row : batch.sequences) {
    sizes_[kQueryTokens] = std::max(sizes_[kQueryTokens], row.token_count);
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
  for (const Bucket& bucket : buckets) {
    if (std::ranges::equal(sizes_, bucket.most, std::less_equal())) {
      job_.entries.push_back(bucket.entry);
      return absl::OkStatus();
    }
  }
  return Invalid("a step of ", sizes_[kTokens], " tokens in ", sizes_[kSequences], " sequences and ", sizes_[kPages],
                 " pages is beyond the plan's limits of ", limits_.tokens, ", ", limits_.sequences, " and ",
                 limits_.pages);
}

absl::Status StepRunner::Submit(const Batch& batch) {
  Measure(batch);
  FindSlots(batch);
  job_.entries.clear();
  job_.reads.clear();
  job_.inputs = {InputOf(ports::kTokenIds, batch.token_ids), InputOf(ports::kPositions, batch.positions),
                 InputOf(ports::kKvSlots, slots_),           InputOf(ports::kSequences, batch.sequences),
                 InputOf(ports::kPages, batch.pages),        InputOf(ports::kLogitRows, batch.logit_rows),
                 InputOf(ports::kSampling, batch.sampling),  InputOf(ports::kAdjustments, batch.adjustments)};
  for (const Size size : {kTokens, kSequences, kPages, kRows, kAdjustments}) {
    job_.inputs.push_back({kSizeNames[size], std::as_bytes(std::span(&sizes_[size], 1))});
  }

  RETURN_IF_ERROR(AddEntry(forward_));
  if (const size_t rows = batch.logit_rows.size(); rows > 0) {
    RETURN_IF_ERROR(AddEntry(logits_));
    if (batch.sampling.empty()) {
      job_.reads.push_back({ports::kLogits, rows * vocab_size_ * sizeof(float)});
    } else {
      RETURN_IF_ERROR(AddEntry(sample_));
      job_.reads.push_back({ports::kSamples, rows * sizeof(ports::Sample)});
    }
  }
  return device_->Submit(job_);
}

}  // namespace vlmc
