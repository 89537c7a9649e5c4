#include "runtime/batch/batch_progress.h"

#include <unistd.h>

#include <cmath>

#include "absl/time/time.h"
#include "support/log.h"

namespace vlmc {

BatchProgress::BatchProgress(int64_t total, int64_t earlier)
    : total_(total), earlier_(earlier), on_terminal_(isatty(STDERR_FILENO) != 0) {
  if (earlier > 0) Log("Resuming: ", earlier, " of ", total, " lines are done");
}

BatchProgress::~BatchProgress() {
  if (on_terminal_) Log();
}

void BatchProgress::Show(const ResultCounts& counts, int64_t tokens) const {
  std::string text = absl::StrCat(counts.lines, " of ", total_, " lines, ", counts.failed, " failed");
  if (counts.lines > earlier_) {
    const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
    const double rate = static_cast<double>(counts.lines - earlier_) / seconds;
    absl::StrAppendFormat(&text, "; %.2f lines/s, %.0f tokens/s", rate, static_cast<double>(tokens) / seconds);
    const absl::Duration left = absl::Seconds(std::ceil(static_cast<double>(total_ - counts.lines) / rate));
    if (counts.lines < total_) absl::StrAppend(&text, ", ", absl::FormatDuration(left), " left");
  }
  on_terminal_ ? static_cast<void>(absl::FPrintF(stderr, "\r%s\x1B[K", text)) : Log(text);
}

}  // namespace vlmc
