#include "runtime/engine/visual_pool.h"

#include <algorithm>
#include <iterator>

namespace vlmc {

void VisualPool::Erase(const Digest& key) {
  ranges_.erase(results_.at(key).first_row);
  results_.erase(key);
}

std::optional<int> VisualPool::Allot(int count) {
  const auto gap_before = [&](std::map<int, int>::const_iterator next) -> std::optional<int> {
    const int start = next == ranges_.begin() ? 0 : std::prev(next)->second;
    if ((next == ranges_.end() ? rows_ : next->first) - start < count) return std::nullopt;
    return start;
  };
  std::optional<int> start = gap_before(ranges_.end());
  for (auto next = ranges_.begin(); !start && next != ranges_.end(); ++next) start = gap_before(next);
  for (; !start && !idle_.empty(); idle_.pop_front()) {
    const int freed = results_.at(idle_.front()).first_row;
    Erase(idle_.front());
    start = gap_before(ranges_.upper_bound(freed));
  }
  if (start) ranges_.emplace(*start, *start + count);
  return start;
}

bool VisualPool::Hold(const Digest& key, int rows) {
  if (contended_) return false;
  auto found = results_.find(key);
  if (found != results_.end()) {
    ++hits_;
    if (found->second.users == 0) idle_.erase(found->second.place);
  } else {
    const std::optional<int> first_row = unfinished_ ? std::nullopt : Allot(rows);
    contended_ = !first_row;
    if (!first_row) return false;
    found = results_.emplace(key, Result{.first_row = *first_row, .rows = rows}).first;
    unfinished_ = key;
    next_step_ = 0;
  }
  ++queries_;
  if (found->second.users++ == 0) rows_in_use_ += rows;
  return true;
}

void VisualPool::LetGo(const Digest& key) {
  Result& result = results_.at(key);
  if (--result.users > 0) return;
  rows_in_use_ -= result.rows;
  if (key != unfinished_) {
    result.place = idle_.insert(idle_.end(), key);
    return;
  }
  Erase(key);
  unfinished_.reset();
}

// Null unless the piece's rows will be ready when the batch's tokens run.
const VisualPool::Result* VisualPool::Prepare(VisualCursor& cursor, const VisualPiece& piece, Batch& batch,
                                              WorkBudget& budget) {
  const Digest key = cursor.held ? *cursor.held : Chained(cursor.salt, piece.digest);
  if (!cursor.held && !Hold(key, piece.tokens)) return nullptr;
  cursor.held = key;
  const Result& result = results_.at(key);
  if (key != unfinished_) return &result;

  const StepRange steps = budget.TakeSteps(piece, next_step_);
  if (steps.end == steps.first) return nullptr;
  batch.encodings.push_back({.piece = &piece, .first_row = result.first_row, .owner = cursor.owner, .steps = steps});
  next_step_ = steps.end;
  if (!steps.finishes()) return nullptr;
  unfinished_.reset();
  return &result;
}

int VisualPool::Place(VisualCursor& cursor, int cached, int count, Batch& batch, WorkBudget& budget) {
  const int end = cached + count;
  int next = cached;
  const auto advance_to = [&](int token) {
    next += budget.TakeTokens(next, token - next);
    return next == token;
  };
  for (; cursor.prompt != nullptr && cursor.piece < cursor.prompt->pieces.size(); ++cursor.piece) {
    const VisualPiece& piece = cursor.prompt->pieces[cursor.piece];
    const int piece_end = piece.first_token + static_cast<int>(piece.rows.size());
    if (piece_end <= next) continue;  // The prefix cache had it.
    if (piece.first_token >= end) break;
    const int first = std::max(next, piece.first_token);
    const Result* result = advance_to(first) ? Prepare(cursor, piece, batch, budget) : nullptr;
    if (result == nullptr) return next - cached;

    advance_to(std::min(end, piece_end));
    batch.visual_rows.resize(batch.token_ids.size() + (first - cached), Batch::kTextRow);
    for (int token = first; token < next; ++token) {
      const int32_t row = piece.rows[token - piece.first_token];
      batch.visual_rows.push_back(row < 0 ? Batch::kTextRow : result->first_row + row);
    }
    if (next < piece_end) return next - cached;
    if (cursor.held) passed_.push_back(*cursor.held);
    cursor.held.reset();
  }
  advance_to(end);
  return next - cached;
}

void VisualPool::EndBatch() {
  for (const Digest& key : passed_) LetGo(key);
  passed_.clear();
  contended_ = false;
}

void VisualPool::Rewind(VisualCursor& cursor) {
  if (cursor.held) LetGo(*cursor.held);
  cursor.held.reset();
  cursor.piece = 0;
}

}  // namespace vlmc
