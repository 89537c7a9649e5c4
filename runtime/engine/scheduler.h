#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <memory>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "runtime/engine/batch.h"
#include "runtime/engine/engine_stats.h"
#include "runtime/engine/page_pool.h"
#include "runtime/engine/request.h"
#include "runtime/engine/sampler_state.h"
#include "runtime/engine/visual_pool.h"
#include "runtime/engine/work_budget.h"

namespace vlmc {

struct CacheOptions {
  bool enabled = true;  // The prefix cache, and that of the tower's results.
  int most_idle_pages = std::numeric_limits<int>::max();
};

// Decides what each step runs. It is a state machine with no thread, clock or device: sequences arrive and are
// cancelled, batches go out, and their samples come back in the same order.
//
// Sequences rank by priority, then by age. A step takes all that decode, and gives prompts what is left of it. When
// pages run out, the last in rank gives up its own, and later computes again what the caches have not kept.
class Scheduler {
 public:
  // A batch can refer to the samples of the one before it, and no further back.
  static constexpr int kMaxBatchesInFlight = 2;

  struct Token {
    SequenceId id;
    const ports::Sample* sample;
    bool scores_prompt;   // It is the prompt's next token, for `prompt_logprobs`.
    FinishReason finish;  // Unless kNone, the sequence is gone.
  };

  // The first time that a sequence runs.
  struct Admission {
    SequenceId id;
    int cached_tokens;
  };

  Scheduler(const BatchLimits& limits, int kv_pages, CacheOptions caches = {}, WorkBudget budget = {});

  // Ids ascend. The request has its seed, its `max_tokens` and all of its stop tokens. The prompt and `max_tokens`
  // together must fit in the KV cache and in one batch's page list, and each piece of `visuals` must fit in the pool.
  void Add(SequenceId id, Request request);
  // Does nothing to a sequence that has ended.
  void Cancel(SequenceId id);
  // Fills `batch` and counts it as in flight. Returns false if nothing can run before the next event.
  // Its encodings point into prompts, and are valid until that event.
  bool Schedule(Batch& batch);
  // Takes the samples of the oldest batch in flight. The result points into them, and is valid until the next call.
  std::span<const Token> Finish(std::span<const ports::Sample> samples);
  // For the latest batch, if it `samples_later` and the one before it has now finished. Otherwise returns false.
  bool FillSampling(Batch& batch);
  std::vector<Admission> TakeAdmissions() { return std::exchange(admissions_, {}); }

  int batches_in_flight() const { return in_flight_; }
  EngineStats stats() const;
  const PagePool& pages() const { return pages_; }
  std::span<const int32_t> PagesOf(SequenceId id) const { return sequences_.at(id).pages; }

 private:
  struct Sequence {
    int prompt_length() const { return static_cast<int>(request.prompt.size()); }
    int max_tokens() const { return request.max_tokens.value_or(1); }
    int generated() const { return static_cast<int>(tokens.size()) - prompt_length() + unseen; }
    int length() const { return prompt_length() + generated(); }
    bool decodes() const { return generated() > 0 && cached == length() - 1; }

    SequenceId id;
    Request request;
    VisualCursor visuals;
    // These two are made when its turn comes, so that a long queue stays cheap.
    std::vector<int32_t> tokens;  // The prompt, then the samples that the host has seen.
    std::unique_ptr<SamplerState> sampler;
    std::vector<Digest> digests;  // Of the full pages of `tokens`.
    std::vector<int32_t> pages;   // Empty while it waits.
    size_t published = 0;         // Pages that it has found in the prefix cache or offered to it.
    int cached = 0;               // Tokens in the KV cache once the batches in flight have run.
    int next_scored = 0;          // The prompt's first token that has yet to be scored, or else its length.
    int unseen = 0;               // Samples in flight.
    int unseen_row = 0;           // Of the latest.
  };

  struct Outranks {
    bool operator()(const Sequence* one, const Sequence* other) const {
      return std::pair(one->request.priority, one->id) < std::pair(other->request.priority, other->id);
    }
  };

  // Whose sample a row of a batch is.
  struct Row {
    SequenceId id;
    bool scores_prompt;
    int index;  // Of the token, in the prompt or the reply.
  };

  enum class Admitted : uint8_t { kYes, kNoRoom, kNotYet };

  size_t PagesFor(int tokens) const;
  void ExtendDigests(Sequence& sequence) const;
  void Publish(Sequence& sequence);
  bool TakePages(Sequence& sequence);
  void Release(Sequence& sequence);
  void PreemptLast();
  bool IsBeingComputed(size_t page, const Digest& digest) const;
  Admitted AdmitFirst();
  void MakeRoom();
  int TokensThatFit(const Sequence& sequence, const Batch& batch) const;
  void AddToBatch(Sequence& sequence, int count, Batch& batch);
  void AddSamplingRows(Batch& batch, std::span<const Row> rows);
  FinishReason Accept(Sequence& sequence, const Row& row, int32_t token);
  std::vector<Row>& RowsOfBatch(int age) { return rows_[(oldest_batch_ + age) % kMaxBatchesInFlight]; }

  BatchLimits limits_;
  bool caches_;
  PagePool pages_;
  VisualPool pool_;
  WorkBudget budget_;
  absl::node_hash_map<SequenceId, Sequence> sequences_;
  std::vector<Sequence*> running_;  // In order of rank.
  std::set<Sequence*, Outranks> waiting_;

  std::array<std::vector<Row>, kMaxBatchesInFlight> rows_;
  int oldest_batch_ = 0;
  int in_flight_ = 0;
  bool owes_sampling_ = false;
  // Of the batch being built.
  int adjustments_ = 0;  // The most that it will have.
  std::vector<Sequence*> prefilling_;
  std::vector<Token> finished_;
  std::vector<Admission> admissions_;
  EngineStats counters_;
};

}  // namespace vlmc
