#pragma once

#include <cstdint>
#include <limits>
#include <vector>

#include "plan/program_generated.h"
#include "runtime/device/device.h"
#include "runtime/vision/visual_prompt.h"

namespace vlmc {

// Bounds the work that prompts and images add to one step, so that the streams in it are not held up for long.
// Its first claim in a step always gets something.
class WorkBudget {
 public:
  // Has no bound.
  WorkBudget() = default;
  WorkBudget(const fb::Program& program, double flops);

  // A step that gives no token holds nobody up, so it has no bound until Enforce is called.
  void StartStep() {
    spent_ = 0;
    enforced_ = false;
  }
  void Enforce() { enforced_ = true; }

  // How many of the `wanted` tokens that follow the first `cached` may run.
  int TakeTokens(int cached, int wanted);
  // Which steps of the piece's job may run, from `first` on. The range may be empty.
  StepRange TakeSteps(const VisualPiece& piece, size_t first);

 private:
  struct Cost {
    double row = 0;
    double pair = 0;
  };
  struct Tower {
    int64_t most_patches;
    std::vector<Cost> steps;
  };

  static std::vector<Cost> CostsOf(const fb::Entry& entry, int64_t rows);
  double left() const { return enforced_ ? flops_ - spent_ : std::numeric_limits<double>::infinity(); }

  double flops_ = std::numeric_limits<double>::infinity();
  int least_tokens_ = 1;
  Cost token_;
  std::vector<Tower> towers_;  // The buckets, cheapest first.
  double spent_ = 0;
  bool enforced_ = false;
};

}  // namespace vlmc
