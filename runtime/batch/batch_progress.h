#pragma once

#include <chrono>
#include <cstdint>

#include "runtime/batch/result_file.h"

namespace vlmc {

// Shows how far a job is on stderr: in one line that is rewritten on a terminal, and line after line in a log.
class BatchProgress {
 public:
  // `earlier` lines were answered before this run.
  BatchProgress(int64_t total, int64_t earlier);
  BatchProgress(const BatchProgress&) = delete;
  BatchProgress& operator=(const BatchProgress&) = delete;
  ~BatchProgress();

  // How often to call Show.
  std::chrono::seconds interval() const { return std::chrono::seconds(on_terminal_ ? 1 : 5); }
  // `tokens` were generated in this run.
  void Show(const ResultCounts& counts, int64_t tokens) const;

 private:
  const int64_t total_;
  const int64_t earlier_;
  const bool on_terminal_;
  const std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace vlmc
