#include "runtime/engine/page_pool.h"

#include <numeric>
#include <ranges>

namespace vlmc {

PagePool::PagePool(int pages, int most_idle) : most_idle_(most_idle), pages_(pages), free_(pages) {
  std::iota(free_.rbegin(), free_.rend(), 0);
}

void PagePool::EvictOldest() {
  Page& page = pages_[idle_.front()];
  published_.erase(page.digest);
  page.is_published = false;
  free_.push_back(idle_.front());
  idle_.pop_front();
}

int32_t PagePool::Take() {
  if (free_.empty()) EvictOldest();
  const int32_t page = free_.back();
  free_.pop_back();
  pages_[page].users = 1;
  return page;
}

std::optional<int32_t> PagePool::Share(const Digest& digest) {
  const auto found = published_.find(digest);
  if (found == published_.end()) return std::nullopt;
  if (Page& page = pages_[found->second]; page.users++ == 0) idle_.erase(page.place);
  return found->second;
}

void PagePool::Publish(int32_t page, const Digest& digest) {
  pages_[page].is_published = published_.try_emplace(digest, page).second;
  pages_[page].digest = digest;
}

void PagePool::Release(std::span<const int32_t> pages) {
  for (const int32_t number : std::views::reverse(pages)) {
    Page& page = pages_[number];
    if (--page.users > 0) continue;
    if (page.is_published) {
      page.place = idle_.insert(idle_.end(), number);
    } else {
      free_.push_back(number);
    }
  }
  while (idle_.size() > most_idle_) EvictOldest();
}

}  // namespace vlmc
