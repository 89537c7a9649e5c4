#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/engine/batch.h"
#include "runtime/vision/visual_prompt.h"

namespace vlmc {

// How far one sequence has read its images and videos.
struct VisualCursor {
  SequenceId owner = 0;
  std::shared_ptr<const VisualPrompt> prompt;  // Null for text alone.
  size_t piece = 0;                            // The first that prefill has not passed.
  std::optional<int> first_row;                // Of that piece in the pool, once it has been encoded.
};

// Allots the rows where the tower's results wait for prefill. A piece is encoded just before the first chunk that needs
// it, so between batches a sequence holds one piece at most, however long its video is.
//
// Once a sequence has found no room, none after it in that batch gets any. Those that hold rows go on and give them up,
// so the pool empties for the one that waits.
class VisualPool {
 public:
  explicit VisualPool(int rows) : rows_(rows) {}

  // For the `count` tokens after the first `cached`, which are about to join `batch`: orders the pieces that they need,
  // and sets their `visual_rows`. Returns how many may join, which is fewer if a piece has to wait for room.
  int Place(VisualCursor& cursor, int cached, int count, Batch& batch);
  // Frees the pieces that the batch has passed. All of its pieces are encoded before any is read, so not earlier.
  void EndBatch();
  // Frees the piece of a sequence that has ended or will start again.
  void Rewind(VisualCursor& cursor);

  int rows_in_use() const;

 private:
  std::optional<int> Allot(int count);

  int rows_;
  std::map<int, int> ranges_;  // From first row to count.
  std::vector<int> passed_;    // First rows.
  bool contended_ = false;
};

}  // namespace vlmc
