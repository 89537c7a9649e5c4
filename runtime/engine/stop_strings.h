#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace vlmc {

// Cuts a stream of text before the first stop string to be completed, however the text is split into pieces.
class StopStrings {
 public:
  // None may be empty. With `keeps_stop` the cut is after the string.
  explicit StopStrings(std::vector<std::string> stops, bool keeps_stop = false)
      : stops_(std::move(stops)), keeps_stop_(keeps_stop) {}

  // Returns the text that cannot be part of a stop string. Not to be called once stopped.
  std::string Push(std::string_view piece);
  // Returns what was held back, when the stream ends.
  std::string Flush() { return std::exchange(held_, {}); }
  bool stopped() const { return stopped_; }

 private:
  std::vector<std::string> stops_;
  bool keeps_stop_;
  std::string held_;
  bool stopped_ = false;
};

}  // namespace vlmc
