#pragma once

#include <algorithm>
#include <chrono>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_format.h"

namespace vlmc {

inline double Milliseconds(std::chrono::steady_clock::duration time) {
  return std::chrono::duration<double, std::milli>(time).count();
}

// Divides one request's wall time among the stages that it goes through.
class StageTimes {
 public:
  using Clock = std::chrono::steady_clock;

  // Since the last stage ended.
  double ElapsedMs() const { return Milliseconds(Clock::now() - start_); }
  // Gives that time to this stage.
  void End(std::string_view name) { Add(name, TakeMs()); }
  // Gives part of it to this stage, and leaves the rest to the next.
  void EndPart(std::string_view name, double ms) {
    ms = std::min(ms, ElapsedMs());
    start_ += std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double, std::milli>(ms));
    Add(name, ms);
  }

  // "fetch 0.31, decode 4.20", in milliseconds.
  const std::string& text() const { return text_; }

 private:
  double TakeMs() {
    const Clock::time_point now = Clock::now();
    return Milliseconds(now - std::exchange(start_, now));
  }
  void Add(std::string_view name, double ms) {
    absl::StrAppendFormat(&text_, "%s%s %.2f", text_.empty() ? "" : ", ", name, ms);
  }

  Clock::time_point start_ = Clock::now();
  std::string text_;
};

}  // namespace vlmc
