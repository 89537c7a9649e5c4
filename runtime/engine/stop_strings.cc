#include "runtime/engine/stop_strings.h"

#include <algorithm>

namespace vlmc {

std::string StopStrings::Push(std::string_view piece) {
  std::string text = std::exchange(held_, {}).append(piece);

  // Matches are ordered by their end, as that is the order in which a stream finds them.
  std::pair first(std::string::npos, std::string::npos);
  for (const std::string& stop : stops_) {
    const size_t start = text.find(stop);
    if (start != std::string::npos) first = std::min(first, {start + stop.size(), start});
  }
  stopped_ = first.second != std::string::npos;
  if (stopped_) return text.substr(0, keeps_stop_ ? first.first : first.second);

  for (size_t start = 0; start < text.size(); ++start) {
    const std::string_view tail = std::string_view(text).substr(start);
    if (std::ranges::any_of(stops_, [&](const std::string& stop) { return stop.starts_with(tail); })) {
      held_ = tail;
      text.resize(start);
      break;
    }
  }
  return text;
}

}  // namespace vlmc
