#include "runtime/engine/batch.h"

namespace vlmc {
namespace {

Batch::Position PositionOf(int index, const VisualPrompt* visuals) {
  if (visuals == nullptr) return {index, index, index};
  if (index < std::ssize(visuals->positions)) {
    const auto [time, height, width] = visuals->positions[index];
    return {time, height, width};
  }
  const int position = index + visuals->position_shift;
  return {position, position, position};
}

}  // namespace

void Batch::Clear() {
  encodings.clear();
  token_ids.clear();
  positions.clear();
  visual_rows.clear();
  sequences.clear();
  pages.clear();
  logit_rows.clear();
  sampling.clear();
  adjustments.clear();
  masks.clear();
  samples_later = false;
}

void Batch::AddText(std::span<const int32_t> tokens, int cached, std::span<const int32_t> sequence_pages,
                    const VisualPrompt* visuals) {
  const int count = static_cast<int>(tokens.size());
  sequences.push_back({.first_token = static_cast<int>(token_ids.size()),
                       .token_count = count,
                       .context_length = cached + count,
                       .first_page = static_cast<int>(pages.size())});
  token_ids.insert(token_ids.end(), tokens.begin(), tokens.end());
  visual_rows.resize(token_ids.size(), kTextRow);
  for (int index = cached; index < cached + count; ++index) positions.push_back(PositionOf(index, visuals));
  pages.insert(pages.end(), sequence_pages.begin(), sequence_pages.end());
}

}  // namespace vlmc
