#pragma once

#include <cstddef>
#include <string_view>
#include <utility>

namespace vlmc {

// Follows a marker through a text. The marker's first character occurs nowhere else in it, so a match that fails hides
// the start of no other.
class MarkerMatcher {
 public:
  explicit MarkerMatcher(std::string_view marker) : marker_(marker) {}

  // Takes the character if it is the marker's next.
  bool Take(char character) {
    if (whole() || marker_[matched_] != character) return false;
    ++matched_;
    return true;
  }
  bool begun() const { return matched_ > 0; }
  bool whole() const { return matched_ == marker_.size(); }
  // Starts over, and returns what it had taken.
  std::string_view Reset() { return marker_.substr(0, std::exchange(matched_, 0)); }

 private:
  std::string_view marker_;
  size_t matched_ = 0;
};

}  // namespace vlmc
