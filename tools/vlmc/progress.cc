#include "tools/vlmc/progress.h"

#include <unistd.h>

#include <iostream>
#include <memory>
#include <optional>
#include <string>

#include "absl/strings/str_cat.h"
#include "indicators/progress_bar.hpp"

namespace vlmc {
namespace {

class Bars {
 public:
  Bars() = default;
  Bars(const Bars&) = delete;
  Bars& operator=(const Bars&) = delete;
  ~Bars() { Wipe(); }

  void Show(std::string_view stage, int64_t done, int64_t total) {
    namespace option = indicators::option;
    if (stage != stage_ || done >= total) Wipe();
    if (done >= total) return;
    const int64_t percent = done * 100 / total;
    if (!bar_) {
      stage_ = stage;
      bar_.emplace(option::PrefixText{absl::StrCat(stage, " ")}, option::BarWidth{30}, option::ShowPercentage{true},
                   option::ShowElapsedTime{true}, option::Stream{std::cerr});
    } else if (percent == percent_) {
      return;
    }
    percent_ = percent;
    bar_->set_progress(percent);
  }

 private:
  void Wipe() {
    if (bar_) std::cerr << "\r\033[K";
    bar_.reset();
  }

  std::optional<indicators::ProgressBar> bar_;
  std::string stage_;
  int64_t percent_ = 0;
};

}  // namespace

Progress MakeProgressBars() {
  if (isatty(STDERR_FILENO) == 0) return nullptr;
  return [bars = std::make_shared<Bars>()](std::string_view stage, int64_t done, int64_t total) {
    bars->Show(stage, done, total);
  };
}

}  // namespace vlmc
