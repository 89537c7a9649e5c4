#pragma once

#include <cstddef>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "runtime/engine/batch.h"
#include "runtime/engine/work_budget.h"
#include "runtime/vision/visual_prompt.h"
#include "support/digest.h"

namespace vlmc {

// How far one sequence has read its images and videos.
struct VisualCursor {
  SequenceId owner = 0;
  Digest salt{};                               // It shares results only with sequences that have the same.
  std::shared_ptr<const VisualPrompt> prompt;  // Null for text alone.
  size_t piece = 0;                            // The first that prefill has not passed.
  std::optional<Digest> held;                  // The key of that piece, once it has rows in the pool.
};

// Allots the rows where the tower's results wait for prefill, and keeps them as a cache until the room is needed.
// A piece is encoded just before the first chunk that needs it, so between batches a sequence holds one piece at most,
// however long its video is. One piece may be part-way through the tower.
//
// Once a sequence has found no room, none after it in that batch gets any. Those that hold rows go on and give them up,
// so the pool empties for the one that waits.
class VisualPool {
 public:
  explicit VisualPool(int rows) : rows_(rows) {}

  // For the `count` tokens after the first `cached`, which are about to join `batch`: orders the pieces that they need,
  // and sets their `visual_rows`. Returns how many may join, which is fewer if the budget ends or a piece has to wait.
  int Place(VisualCursor& cursor, int cached, int count, Batch& batch, WorkBudget& budget);
  // Lets go of the pieces that the batch has passed. All of its pieces are encoded before any is read, so not earlier.
  void EndBatch();
  // Lets go of the piece of a sequence that has ended or will start again.
  void Rewind(VisualCursor& cursor);

  int rows_in_use() const { return rows_in_use_; }
  int64_t queries() const { return queries_; }
  int64_t hits() const { return hits_; }

 private:
  struct Result {
    int first_row;
    int rows;
    int users = 0;
    std::list<Digest>::iterator place;  // In `idle_`, if it has no user.
  };

  std::optional<int> Allot(int count);
  void Erase(const Digest& key);
  bool Hold(const Digest& key, int rows);
  void LetGo(const Digest& key);
  const Result* Prepare(VisualCursor& cursor, const VisualPiece& piece, Batch& batch, WorkBudget& budget);

  int rows_;
  std::map<int, int> ranges_;  // From first row to end.
  absl::node_hash_map<Digest, Result> results_;
  std::list<Digest> idle_;  // Oldest first.
  std::vector<Digest> passed_;
  std::optional<Digest> unfinished_;
  size_t next_step_ = 0;  // Of that one.
  bool contended_ = false;
  int rows_in_use_ = 0;
  int64_t queries_ = 0;
  int64_t hits_ = 0;
};

}  // namespace vlmc
