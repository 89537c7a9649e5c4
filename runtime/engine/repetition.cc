#include "runtime/engine/repetition.h"

#include <algorithm>
#include <utility>

namespace vlmc {
namespace {

constexpr uint64_t kHashBase = 0x9E3779B97F4A7C15U;

}  // namespace

NgramIndex::NgramIndex(NgramBan ban) : ban_(std::move(ban)) {
  std::ranges::sort(ban_.exempt);
  for (int power = 1; power < ban_.size; ++power) oldest_weight_ *= kHashBase;
}

void NgramIndex::Extend(std::span<const int32_t> reply) {
  const int length = static_cast<int>(reply.size());
  const bool has_run = length >= ban_.size;
  if (has_run) {
    auto& ends = ends_[hash_];
    const auto same = std::ranges::find_if(ends, [&](int end) {
      return reply[end - 1] == reply.back() &&
             std::ranges::equal(reply.first(end).last(ban_.size), reply.last(ban_.size));
    });
    (same == ends.end() ? ends.emplace_back() : *same) = length;
  }
  hash_ = hash_ * kHashBase + reply.back() - (has_run ? oldest_weight_ * reply[length - ban_.size] : 0);
}

std::vector<int32_t> NgramIndex::Banned(std::span<const int32_t> reply) const {
  std::vector<int32_t> banned;
  const auto found = ends_.find(hash_);
  if (found == ends_.end()) return banned;
  for (const int end : found->second) {
    const auto run = reply.first(end).last(ban_.size);
    if ((ban_.window == 0 || end - ban_.size >= std::ssize(reply) - ban_.window) &&
        std::ranges::equal(run.first(ban_.size - 1), reply.last(ban_.size - 1)) &&
        !std::ranges::binary_search(ban_.exempt, run.back())) {
      banned.push_back(run.back());
    }
  }
  return banned;
}

bool RepetitionDetector::Extend(std::span<const int32_t> reply) {
  const int64_t last = std::ssize(reply) - 1;
  bool repeats = false;
  for (int64_t size = std::max(settings_.min_pattern_size, 1);
       size <= std::min<int64_t>(settings_.max_pattern_size, last); ++size) {
    matches_[size] = reply[last] == reply[last - size] ? matches_[size] + 1 : 0;
    repeats = repeats || matches_[size] >= size * (settings_.min_count - 1);
  }
  return repeats;
}

}  // namespace vlmc
