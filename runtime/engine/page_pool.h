#pragma once

#include <cstdint>
#include <list>
#include <optional>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "support/digest.h"

namespace vlmc {

// The pages of the KV cache. A full page can be published under the digest of all that precedes its end; sequences
// with that prefix then share it, and it outlives them until it is the longest unused and a page is needed.
class PagePool {
 public:
  // At most `most_idle` published pages are kept with no user.
  PagePool(int pages, int most_idle);

  // Those with no user.
  size_t available() const { return free_.size() + idle_.size(); }
  size_t in_use() const { return pages_.size() - available(); }
  int UsersOf(int32_t page) const { return pages_[page].users; }

  // One must be available.
  int32_t Take();
  std::optional<int32_t> Share(const Digest& digest);
  // Does nothing if another page has that digest.
  void Publish(int32_t page, const Digest& digest);
  // A sequence's pages, in order. Its last are the first to be reused, since they are of no use without the others.
  void Release(std::span<const int32_t> pages);

 private:
  struct Page {
    int users = 0;
    bool is_published = false;
    Digest digest{};
    std::list<int32_t>::iterator place;  // In `idle_`, if it is there.
  };

  void EvictOldest();

  size_t most_idle_;
  std::vector<Page> pages_;
  std::vector<int32_t> free_;  // A stack: the last one freed is still in caches, or at least mapped.
  std::list<int32_t> idle_;    // Published and unused, oldest first.
  absl::flat_hash_map<Digest, int32_t> published_;
};

}  // namespace vlmc
