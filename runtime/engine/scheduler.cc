#include "runtime/engine/scheduler.h"

#include <algorithm>

#include "support/math.h"

namespace vlmc {

Scheduler::Scheduler(const BatchLimits& limits, int kv_pages, CacheOptions caches, WorkBudget budget)
    : limits_(limits),
      caches_(caches.enabled),
      pages_(kv_pages, caches.most_idle_pages),
      pool_(limits.pool_rows),
      budget_(std::move(budget)) {}

void Scheduler::Add(SequenceId id, Request request) {
  const Digest salt = caches_ ? DigestOf(AsBytes(request.cache_salt)) : Chained({}, id);
  Sequence& sequence = sequences_[id];
  sequence.id = id;
  sequence.visuals = {.owner = id, .salt = salt, .prompt = std::move(request.visuals)};
  sequence.next_scored = request.prompt_logprobs ? 1 : static_cast<int>(request.prompt.size());
  sequence.request = std::move(request);
  waiting_.insert(&sequence);
}

void Scheduler::Cancel(SequenceId id) {
  const auto found = sequences_.find(id);
  if (found == sequences_.end()) return;
  Sequence& sequence = found->second;
  if (waiting_.erase(&sequence) == 0) std::erase(running_, &sequence);
  // A batch in flight may still use these pages and rows, but their next owner's batch runs after it.
  Release(sequence);
  sequences_.erase(found);
}

size_t Scheduler::PagesFor(int tokens) const { return CeilDiv(tokens, limits_.page_tokens); }

void Scheduler::ExtendDigests(Sequence& sequence) const {
  const int size = limits_.page_tokens;
  while (caches_ && (sequence.digests.size() + 1) * size <= sequence.tokens.size()) {
    const int first = static_cast<int>(sequence.digests.size()) * size;
    Digest digest = Chained(first == 0 ? sequence.visuals.salt : sequence.digests.back(),
                            std::as_bytes(std::span(sequence.tokens).subspan(first, size)));
    if (const VisualPrompt* visuals = sequence.visuals.prompt.get()) {
      // Later pages depend on this one, so a visual is counted where it starts.
      for (auto span = std::ranges::lower_bound(visuals->spans, first, {}, &VisualSpan::first_token);
           span != visuals->spans.end() && span->first_token < first + size; ++span) {
        digest = Chained(Chained(digest, span->first_token), span->digest);
      }
    }
    sequence.digests.push_back(digest);
  }
}

// Only between batches, since no sequence may read a page that another writes in the same job.
void Scheduler::Publish(Sequence& sequence) {
  ExtendDigests(sequence);
  const size_t full = std::min<size_t>(sequence.digests.size(), sequence.cached / limits_.page_tokens);
  for (; sequence.published < full; ++sequence.published) {
    pages_.Publish(sequence.pages[sequence.published], sequence.digests[sequence.published]);
  }
}

// A prompt takes all of its pages at once, so that one that has begun can finish.
bool Scheduler::TakePages(Sequence& sequence) {
  const size_t wanted = PagesFor(sequence.length());
  if (wanted > sequence.pages.size() + pages_.available()) return false;
  while (sequence.pages.size() < wanted) sequence.pages.push_back(pages_.Take());
  return true;
}

void Scheduler::Release(Sequence& sequence) {
  pages_.Release(sequence.pages);
  sequence.pages.clear();
  sequence.published = 0;
  sequence.cached = 0;
  pool_.Rewind(sequence.visuals);
}

void Scheduler::PreemptLast() {
  Release(*running_.back());
  waiting_.insert(running_.back());
  running_.pop_back();
  ++counters_.preemptions;
}

bool Scheduler::IsBeingComputed(size_t page, const Digest& digest) const {
  return std::ranges::any_of(running_, [&](const Sequence* other) {
    return other->published <= page && page < other->digests.size() && other->digests[page] == digest;
  });
}

Scheduler::Admitted Scheduler::AdmitFirst() {
  Sequence& sequence = **waiting_.begin();
  // One that was preempted with a sample in flight starts again once the host has seen that sample.
  if (sequence.unseen > 0) return Admitted::kNotYet;
  if (std::ssize(running_) >= limits_.sequences) return Admitted::kNoRoom;
  if (sequence.tokens.empty()) sequence.tokens = sequence.request.prompt;
  ExtendDigests(sequence);

  // The token before the first that is to be scored or sampled has to run.
  const int first_wanted = sequence.next_scored < sequence.prompt_length() ? sequence.next_scored : sequence.length();
  const size_t usable = std::min<size_t>(sequence.digests.size(), (first_wanted - 1) / limits_.page_tokens);
  while (sequence.pages.size() < usable) {
    const std::optional<int32_t> page = pages_.Share(sequence.digests[sequence.pages.size()]);
    if (!page) break;
    sequence.pages.push_back(*page);
  }
  const size_t found = sequence.pages.size();
  // This is how the choices of one request come to share their prompt.
  const bool more_is_coming = found < usable && IsBeingComputed(found, sequence.digests[found]);
  if (more_is_coming || !TakePages(sequence)) {
    Release(sequence);
    return more_is_coming ? Admitted::kNotYet : Admitted::kNoRoom;
  }
  sequence.published = found;
  sequence.cached = static_cast<int>(found) * limits_.page_tokens;

  if (sequence.sampler == nullptr) {
    sequence.sampler = std::make_unique<SamplerState>(sequence.request, limits_.vocab_size);
    admissions_.push_back({sequence.id, sequence.cached});
    counters_.prefix_queries += caches_ ? sequence.prompt_length() : 0;
    counters_.prefix_hits += sequence.cached;
  }
  waiting_.erase(waiting_.begin());
  running_.insert(std::ranges::upper_bound(running_, &sequence, Outranks()), &sequence);
  return Admitted::kYes;
}

// All preemption happens here, before any sequence has joined the batch.
void Scheduler::MakeRoom() {
  for (size_t index = 0; index < running_.size(); ++index) {
    Sequence& sequence = *running_[index];
    if (sequence.generated() == sequence.max_tokens()) continue;
    while (index < running_.size() && !TakePages(sequence)) PreemptLast();
  }
  while (!waiting_.empty() && !running_.empty() && Outranks()(*waiting_.begin(), running_.back())) {
    const Admitted admitted = AdmitFirst();
    if (admitted == Admitted::kNotYet) break;
    if (admitted == Admitted::kNoRoom) PreemptLast();
  }
}

int Scheduler::TokensThatFit(const Sequence& sequence, const Batch& batch) const {
  const int64_t listed = (limits_.pages - std::ssize(batch.pages)) * limits_.page_tokens;
  int end = sequence.cached + std::min(limits_.query_tokens, limits_.tokens - static_cast<int>(batch.token_ids.size()));
  end = static_cast<int>(std::min<int64_t>({end, sequence.length(), listed}));

  int rows = limits_.rows - static_cast<int>(batch.logit_rows.size());
  int adjustments = limits_.adjustments - adjustments_;
  if (sequence.next_scored < sequence.prompt_length()) {
    const int scored = std::min({rows, adjustments, sequence.prompt_length() - sequence.next_scored});
    if (sequence.next_scored + scored < sequence.prompt_length())
      end = std::min(end, sequence.next_scored + scored - 1);
    rows -= scored;
    adjustments -= scored;
  }
  if (rows == 0 || sequence.sampler->MostAdjustments() > adjustments) end = std::min(end, sequence.length() - 1);
  return std::max(end - sequence.cached, 0);
}

void Scheduler::AddToBatch(Sequence& sequence, int count, Batch& batch) {
  const int32_t unseen_token = -1 - sequence.unseen_row;
  const std::span<const int32_t> known = sequence.tokens;
  batch.AddText(sequence.unseen > 0 ? std::span(&unseen_token, 1) : known.subspan(sequence.cached, count),
                sequence.cached, std::span(sequence.pages).first(PagesFor(sequence.cached + count)),
                sequence.visuals.prompt.get());
  sequence.cached += count;

  std::vector<Row>& rows = RowsOfBatch(in_flight_);
  for (int& next = sequence.next_scored; next < sequence.prompt_length() && next <= sequence.cached; ++next) {
    batch.logit_rows.push_back(static_cast<int32_t>(batch.token_ids.size()) - 1 - (sequence.cached - next));
    rows.push_back({.id = sequence.id, .scores_prompt = true, .index = next});
    ++adjustments_;
  }
  if (sequence.cached < sequence.length()) return;

  batch.samples_later = batch.samples_later || (sequence.unseen > 0 && sequence.sampler->needs_every_token());
  batch.AddLogitRow();
  sequence.unseen_row = static_cast<int>(rows.size());
  rows.push_back({.id = sequence.id, .scores_prompt = false, .index = sequence.generated()});
  adjustments_ += sequence.sampler->MostAdjustments();
  ++sequence.unseen;
  budget_.Enforce();
}

void Scheduler::AddSamplingRows(Batch& batch, std::span<const Row> rows) {
  for (const Row& row : rows) {
    const auto found = sequences_.find(row.id);
    if (found == sequences_.end()) {
      batch.sampling.push_back({.top_p = 1, .top_logprobs = -1});
    } else if (Sequence& sequence = found->second; row.scores_prompt) {
      AddScoringRow(sequence.tokens[row.index], sequence.request.prompt_logprobs.value_or(0), batch);
    } else {
      sequence.sampler->AddRow(row.index, batch);
    }
  }
}

bool Scheduler::Schedule(Batch& batch) {
  if (in_flight_ == kMaxBatchesInFlight || owes_sampling_) return false;
  batch.Clear();
  RowsOfBatch(in_flight_).clear();
  adjustments_ = 0;
  budget_.StartStep();
  MakeRoom();

  prefilling_.clear();
  for (Sequence* sequence : running_) {
    if (sequence->generated() == sequence->max_tokens()) continue;  // Its last token is in flight.
    if (!sequence->decodes()) {
      prefilling_.push_back(sequence);
    } else if (TokensThatFit(*sequence, batch) > 0) {
      AddToBatch(*sequence, 1, batch);
    }
  }
  // Returns whether it has had all of its prompt. If not, later ones still run: they may hold rows that it waits for.
  const auto prefill = [&](Sequence& sequence) {
    const int count = pool_.Place(sequence.visuals, sequence.cached, TokensThatFit(sequence, batch), batch, budget_);
    if (count > 0) AddToBatch(sequence, count, batch);
    return sequence.unseen > 0;
  };
  bool may_admit = true;
  for (Sequence* sequence : prefilling_) may_admit = prefill(*sequence) && may_admit;
  while (may_admit && std::ssize(batch.token_ids) < limits_.tokens && !waiting_.empty()) {
    Sequence& sequence = **waiting_.begin();
    if (AdmitFirst() != Admitted::kYes) break;
    prefilling_.push_back(&sequence);
    may_admit = prefill(sequence);
  }
  pool_.EndBatch();
  if (batch.sequences.empty() && batch.encodings.empty()) return false;

  for (Sequence* sequence : prefilling_) Publish(*sequence);
  owes_sampling_ = batch.samples_later;
  if (!batch.samples_later) AddSamplingRows(batch, RowsOfBatch(in_flight_));
  ++in_flight_;
  ++counters_.steps;
  return true;
}

bool Scheduler::FillSampling(Batch& batch) {
  if (!owes_sampling_ || in_flight_ > 1) return false;
  AddSamplingRows(batch, RowsOfBatch(0));
  owes_sampling_ = false;
  return true;
}

FinishReason Scheduler::Accept(Sequence& sequence, const Row& row, int32_t token) {
  if (token == ports::kNoToken) return FinishReason::kError;
  if (row.scores_prompt) return FinishReason::kNone;
  --sequence.unseen;
  sequence.tokens.push_back(token);
  Publish(sequence);
  ++counters_.generated_tokens;
  counters_.prompt_tokens += row.index == 0 ? sequence.prompt_length() : 0;
  const FinishReason finish = sequence.sampler->Record(token);
  return finish == FinishReason::kNone && row.index + 1 == sequence.max_tokens() ? FinishReason::kLength : finish;
}

std::span<const Scheduler::Token> Scheduler::Finish(std::span<const ports::Sample> samples) {
  finished_.clear();
  const ports::Sample* next = samples.data();
  for (const Row& row : RowsOfBatch(0)) {
    const ports::Sample* sample = next++;
    const auto found = sequences_.find(row.id);
    if (found == sequences_.end()) continue;  // It ended after this batch went out.
    const FinishReason finish = Accept(found->second, row, sample->token);
    finished_.push_back({.id = row.id, .sample = sample, .scores_prompt = row.scores_prompt, .finish = finish});
    if (finish != FinishReason::kNone) Cancel(row.id);
  }
  oldest_batch_ = (oldest_batch_ + 1) % kMaxBatchesInFlight;
  --in_flight_;
  return finished_;
}

EngineStats Scheduler::stats() const {
  EngineStats stats = counters_;
  stats.running = std::ssize(running_);
  stats.waiting = std::ssize(waiting_);
  stats.kv_pages_in_use = static_cast<int64_t>(pages_.in_use());
  stats.pool_rows_in_use = pool_.rows_in_use();
  stats.vision_queries = pool_.queries();
  stats.vision_hits = pool_.hits();
  return stats;
}

}  // namespace vlmc
