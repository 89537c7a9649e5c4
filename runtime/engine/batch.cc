#include "runtime/engine/batch.h"

namespace vlmc {

void Batch::Clear() {
  token_ids.clear();
  positions.clear();
  sequences.clear();
  pages.clear();
  logit_rows.clear();
  sampling.clear();
  adjustments.clear();
}

void Batch::AddText(std::span<const int32_t> tokens, int cached, std::span<const int32_t> sequence_pages) {
  const int count = static_cast<int>(tokens.size());
  sequences.push_back({.first_token = static_cast<int>(token_ids.size()),
                       .token_count = count,
                       .context_length = cached + count,
                       .first_page = static_cast<int>(pages.size())});
  token_ids.insert(token_ids.end(), tokens.begin(), tokens.end());
  for (int position = cached; position < cached + count; ++position) {
    positions.push_back({position, position, position});
  }
  pages.insert(pages.end(), sequence_pages.begin(), sequence_pages.end());
}

}  // namespace vlmc
