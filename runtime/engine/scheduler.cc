#include "runtime/engine/scheduler.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "support/math.h"

namespace vlmc {

Scheduler::Scheduler(const BatchLimits& limits, int kv_pages)
    : limits_(limits), kv_pages_(kv_pages), free_pages_(kv_pages), pool_(limits.pool_rows) {
  std::iota(free_pages_.rbegin(), free_pages_.rend(), 0);
}

void Scheduler::Add(SequenceId id, Arrival arrival) {
  const int prompt_length = static_cast<int>(arrival.prompt.size());
  std::ranges::sort(arrival.stop_token_ids);
  Sequence sequence = {.id = id,
                       .tokens = std::move(arrival.prompt),
                       .prompt_length = prompt_length,
                       .visuals = {.owner = id, .prompt = std::move(arrival.visuals)},
                       .max_tokens = arrival.max_tokens,
                       .stop_token_ids = std::move(arrival.stop_token_ids),
                       .sampling = std::move(arrival.sampling)};
  waiting_.push_back(&sequences_.emplace(id, std::move(sequence)).first->second);
}

void Scheduler::Cancel(SequenceId id) {
  const auto found = sequences_.find(id);
  if (found == sequences_.end()) return;
  Sequence& sequence = found->second;
  if (sequence.pages.empty()) {
    waiting_.erase(std::ranges::find(waiting_, &sequence));
  } else {
    running_.erase(std::ranges::find(running_, &sequence));
  }
  // A batch in flight may still use these pages and rows, but their next owner's batch runs after it.
  Release(sequence);
  sequences_.erase(found);
}

size_t Scheduler::PagesFor(int tokens) const { return CeilDiv(tokens, limits_.page_tokens); }

// A prompt takes all of its pages at once, so that one that has begun can finish.
bool Scheduler::TakePages(Sequence& sequence) {
  const size_t wanted = PagesFor(sequence.length());
  if (wanted > sequence.pages.size() + free_pages_.size()) return false;
  while (sequence.pages.size() < wanted) {
    sequence.pages.push_back(free_pages_.back());
    free_pages_.pop_back();
  }
  return true;
}

void Scheduler::Release(Sequence& sequence) {
  free_pages_.insert(free_pages_.end(), sequence.pages.rbegin(), sequence.pages.rend());
  sequence.pages.clear();
  sequence.cached = 0;
  pool_.Rewind(sequence.visuals);
}

// A sequence needs its pixels again only if it is preempted, which it cannot be if it and all older ones fit in the KV
// cache at their longest.
void Scheduler::DropSpentPixels() {
  size_t pages = 0;
  for (Sequence* sequence : running_) {
    pages += PagesFor(sequence->prompt_length + sequence->max_tokens);
    if (pages > kv_pages_) return;
    std::shared_ptr<const VisualPrompt>& prompt = sequence->visuals.prompt;
    if (prompt == nullptr || prompt->pieces.empty() || sequence->cached < sequence->prompt_length) continue;
    prompt = std::make_shared<const VisualPrompt>(VisualPrompt{.position_shift = prompt->position_shift});
  }
}

void Scheduler::PreemptYoungest() {
  Release(*running_.back());
  waiting_.push_front(running_.back());
  running_.pop_back();
}

bool Scheduler::AdmitOldest() {
  if (waiting_.empty() || std::ssize(running_) >= limits_.sequences) return false;
  Sequence& sequence = *waiting_.front();
  // One that was preempted with a sample in flight starts again once the host has seen that sample.
  if (sequence.unseen > 0 || !TakePages(sequence)) return false;
  if (!sequence.sampler) sequence.sampler.emplace(sequence.sampling, sequence.tokens);
  waiting_.pop_front();
  running_.push_back(&sequence);
  return true;
}

// Returns false if the batch has no room for it.
bool Scheduler::AddToBatch(Sequence& sequence, Batch& batch) {
  const int room = std::min(limits_.query_tokens, limits_.tokens - static_cast<int>(batch.token_ids.size()));
  const int left = sequence.length() - sequence.cached;
  const int wanted = std::min(room, left);
  const auto adjustments = sequence.sampler->adjustments();
  if (wanted == 0 || std::cmp_greater(batch.pages.size() + PagesFor(sequence.cached + wanted), limits_.pages) ||
      (wanted == left && std::ssize(batch.adjustments) + std::ssize(adjustments) > limits_.adjustments)) {
    return false;
  }
  const int count = pool_.Place(sequence.visuals, sequence.cached, wanted, batch);
  if (count == 0) return true;  // Younger ones must run, since they may hold the rows that it waits for.
  const auto pages = std::span(sequence.pages).first(PagesFor(sequence.cached + count));

  const int32_t unseen_token = -1 - sequence.unseen_row;
  const std::span<const int32_t> known = sequence.tokens;
  batch.AddText(sequence.unseen > 0 ? std::span(&unseen_token, 1) : known.subspan(sequence.cached, count),
                sequence.cached, pages, sequence.visuals.prompt.get());
  sequence.cached += count;
  if (count < left) return true;

  sequence.unseen_row = static_cast<int>(batch.sampling.size());
  batch.AddLogitRow();
  batch.sampling.push_back(sequence.sampler->Row(sequence.generated(), static_cast<int>(batch.adjustments.size())));
  batch.adjustments.insert(batch.adjustments.end(), adjustments.begin(), adjustments.end());
  RowsOfBatch(in_flight_).push_back(sequence.id);
  ++sequence.unseen;
  return true;
}

bool Scheduler::Schedule(Batch& batch) {
  if (limits_.pool_rows > 0) DropSpentPixels();
  // Running ahead without these would split the sequences between alternate steps, and halve the speed of all.
  const auto needs_unseen_token = [](const Sequence* sequence) {
    return sequence->unseen > 0 && sequence->sampler->has_penalties();
  };
  if (in_flight_ == kMaxBatchesInFlight || std::ranges::any_of(running_, needs_unseen_token)) return false;

  batch.Clear();
  RowsOfBatch(in_flight_).clear();
  const auto has_room = [&] { return std::ssize(batch.token_ids) < limits_.tokens; };
  for (size_t index = 0; has_room() && (index < running_.size() || AdmitOldest()); ++index) {
    Sequence& sequence = *running_[index];
    if (sequence.generated() == sequence.max_tokens) continue;  // Its last token is in flight.
    while (index < running_.size() && !TakePages(sequence)) PreemptYoungest();
    if (index == running_.size() || !AddToBatch(sequence, batch)) break;
  }
  pool_.EndBatch();
  if (batch.sequences.empty()) return false;
  ++in_flight_;
  return true;
}

FinishReason Scheduler::Accept(Sequence& sequence, int32_t token) {
  --sequence.unseen;
  if (token == ports::kNoToken) return FinishReason::kError;
  sequence.tokens.push_back(token);
  sequence.sampler->Record(token);
  if (std::ranges::binary_search(sequence.stop_token_ids, token)) return FinishReason::kStop;
  return sequence.generated() - sequence.unseen == sequence.max_tokens ? FinishReason::kLength : FinishReason::kNone;
}

std::span<const Scheduler::Token> Scheduler::Finish(std::span<const ports::Sample> samples) {
  const std::vector<SequenceId>& rows = RowsOfBatch(0);
  finished_.clear();
  for (size_t row = 0; row < rows.size(); ++row) {
    const auto found = sequences_.find(rows[row]);
    if (found == sequences_.end()) continue;  // It ended after this batch went out.
    const FinishReason finish = Accept(found->second, samples[row].token);
    finished_.push_back({.id = rows[row], .sample = &samples[row], .finish = finish});
    if (finish != FinishReason::kNone) Cancel(rows[row]);
  }
  oldest_batch_ = (oldest_batch_ + 1) % kMaxBatchesInFlight;
  --in_flight_;
  return finished_;
}

}  // namespace vlmc
