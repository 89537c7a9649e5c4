#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "runtime/engine/batch.h"
#include "runtime/engine/request.h"
#include "runtime/engine/sampler_state.h"
#include "runtime/engine/visual_pool.h"

namespace vlmc {

// Decides what each step runs. It is a state machine with no thread, clock or device: sequences arrive and are
// cancelled, batches go out, and their samples come back in the same order.
//
// The oldest sequence is served first, so prompts get what decoding leaves of a step. When pages run out, the youngest
// gives up its own and later computes its tokens again, and its images too.
class Scheduler {
 public:
  // A batch can refer to the samples of the one before it, and no further back.
  static constexpr int kMaxBatchesInFlight = 2;

  // The prompt and `max_tokens` together must fit in the KV cache, and in one batch's page list. Each piece of
  // `visuals` must fit in the pool.
  struct Arrival {
    std::vector<int32_t> prompt;
    std::shared_ptr<const VisualPrompt> visuals;
    int max_tokens;
    std::vector<int32_t> stop_token_ids;
    SamplingSettings sampling;
  };

  struct Token {
    SequenceId id;
    const ports::Sample* sample;
    FinishReason finish;  // Unless kNone, the sequence is gone.
  };

  Scheduler(const BatchLimits& limits, int kv_pages);

  // Ids are never used twice.
  void Add(SequenceId id, Arrival arrival);
  // Does nothing to a sequence that has ended.
  void Cancel(SequenceId id);
  // Fills `batch` and counts it as in flight. Returns false if nothing can run before the next event.
  // Its encodings point into prompts, and are valid until the next call on this scheduler.
  bool Schedule(Batch& batch);
  // Takes the samples of the oldest batch in flight. The result points into them, and is valid until the next call.
  std::span<const Token> Finish(std::span<const ports::Sample> samples);

  int batches_in_flight() const { return in_flight_; }
  size_t running() const { return running_.size(); }
  size_t waiting() const { return waiting_.size(); }
  std::span<const int32_t> free_pages() const { return free_pages_; }
  std::span<const int32_t> PagesOf(SequenceId id) const { return sequences_.at(id).pages; }
  int pool_rows_in_use() const { return pool_.rows_in_use(); }

 private:
  struct Sequence {
    int generated() const { return static_cast<int>(tokens.size()) - prompt_length + unseen; }
    int length() const { return prompt_length + generated(); }

    SequenceId id;
    std::vector<int32_t> tokens;  // The prompt, then the samples that the host has seen.
    int prompt_length;
    VisualCursor visuals;
    int max_tokens;
    std::vector<int32_t> stop_token_ids;
    SamplingSettings sampling;
    std::optional<SamplerState> sampler;  // Made on admission, so that a long queue stays cheap.
    std::vector<int32_t> pages;           // Empty while it waits.
    int cached = 0;                       // Tokens in the KV cache once the batches in flight have run.
    int unseen = 0;                       // Samples in flight.
    int unseen_row = 0;                   // Of the latest.
  };

  size_t PagesFor(int tokens) const;
  bool TakePages(Sequence& sequence);
  void Release(Sequence& sequence);
  void DropSpentPixels();
  void PreemptYoungest();
  bool AdmitOldest();
  bool AddToBatch(Sequence& sequence, Batch& batch);
  static FinishReason Accept(Sequence& sequence, int32_t token);
  std::vector<SequenceId>& RowsOfBatch(int age) { return rows_[(oldest_batch_ + age) % kMaxBatchesInFlight]; }

  BatchLimits limits_;
  size_t kv_pages_;
  std::vector<int32_t> free_pages_;  // A stack: the last one freed is still in caches, or at least mapped.
  VisualPool pool_;
  absl::node_hash_map<SequenceId, Sequence> sequences_;
  // Both oldest first. All that run are older than all that wait.
  std::vector<Sequence*> running_;
  std::deque<Sequence*> waiting_;

  std::array<std::vector<SequenceId>, kMaxBatchesInFlight> rows_;  // Whose sample each row of a batch is.
  int oldest_batch_ = 0;
  int in_flight_ = 0;
  std::vector<Token> finished_;
};

}  // namespace vlmc
