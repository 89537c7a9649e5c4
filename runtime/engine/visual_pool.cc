#include "runtime/engine/visual_pool.h"

#include <algorithm>

namespace vlmc {

std::optional<int> VisualPool::Allot(int count) {
  int start = 0;
  for (const auto& [first, taken] : ranges_) {
    if (first - start >= count) break;
    start = first + taken;
  }
  contended_ = contended_ || count > rows_ - start;
  if (contended_) return std::nullopt;
  ranges_.emplace(start, count);
  return start;
}

int VisualPool::Place(VisualCursor& cursor, int cached, int count, Batch& batch) {
  if (cursor.prompt == nullptr) return count;
  const int end = cached + count;
  for (; cursor.piece < cursor.prompt->pieces.size(); ++cursor.piece) {
    const VisualPiece& piece = cursor.prompt->pieces[cursor.piece];
    if (piece.first_token >= end) break;
    if (!cursor.first_row) {
      cursor.first_row = Allot(piece.tokens);
      if (!cursor.first_row) return piece.first_token - cached;
      batch.encodings.push_back({.piece = &piece, .first_row = *cursor.first_row, .owner = cursor.owner});
    }
    const int piece_end = piece.first_token + static_cast<int>(piece.rows.size());
    const int first = std::max(cached, piece.first_token);
    batch.visual_rows.resize(batch.token_ids.size() + (first - cached), Batch::kTextRow);
    for (int token = first; token < std::min(end, piece_end); ++token) {
      const int32_t row = piece.rows[token - piece.first_token];
      batch.visual_rows.push_back(row < 0 ? Batch::kTextRow : *cursor.first_row + row);
    }
    if (piece_end > end) break;
    passed_.push_back(*cursor.first_row);
    cursor.first_row.reset();
  }
  return count;
}

void VisualPool::EndBatch() {
  for (const int first : passed_) ranges_.erase(first);
  passed_.clear();
  contended_ = false;
}

void VisualPool::Rewind(VisualCursor& cursor) {
  if (cursor.first_row) ranges_.erase(*cursor.first_row);
  cursor.first_row.reset();
  cursor.piece = 0;
}

int VisualPool::rows_in_use() const {
  int total = 0;
  for (const auto& [first, count] : ranges_) total += count;
  return total;
}

}  // namespace vlmc
