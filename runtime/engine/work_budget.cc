#include "runtime/engine/work_budget.h"

#include <algorithm>

#include "plan/plan_file.h"
#include "plan/ports.h"

namespace vlmc {
namespace {

// Attention reaches a lower share of a device's peak than matmuls do.
constexpr double kPairWeight = 1.25;

double PairsOf(const VisualPiece& piece) {
  double pairs = 0;
  for (size_t patch = 0; 2 * patch < piece.image_spans.size(); patch = piece.image_spans[2 * patch + 1] + 1) {
    const double length = piece.image_spans[2 * patch + 1] - piece.image_spans[2 * patch] + 1;
    pairs += length * length;
  }
  return pairs;
}

}  // namespace

std::vector<WorkBudget::Cost> WorkBudget::CostsOf(const fb::Entry& entry, int64_t rows) {
  std::vector<Cost> costs;
  for (const fb::Step* step : *entry.steps()) {
    costs.push_back({step->flops() / static_cast<double>(rows), kPairWeight * step->pair_flops()});
  }
  return costs;
}

WorkBudget::WorkBudget(const fb::Program& program, double flops)
    : flops_(flops), least_tokens_(static_cast<int>(program.page_tokens())) {
  for (const fb::Entry* entry : *program.entries()) {
    if (entry->name()->string_view() == ports::kVision) {
      const int64_t patches = LimitOf(*entry, ports::kNumPatches).value_or(1);
      towers_.push_back({patches, CostsOf(*entry, patches)});
    } else if (entry->name()->string_view() == ports::kForward) {
      token_ = {};
      for (const Cost& step : CostsOf(*entry, LimitOf(*entry, ports::kNumTokens).value_or(1))) {
        token_ = {token_.row + step.row, token_.pair + step.pair};
      }
    }
  }
}

int WorkBudget::TakeTokens(int cached, int wanted) {
  const double each = token_.row + token_.pair * (cached + wanted / 2.0);
  int count = wanted;
  if (each * wanted > left()) count = left() > 0 ? static_cast<int>(left() / each) : 0;
  if (spent_ == 0) count = std::max(count, std::min(wanted, least_tokens_));
  spent_ += each * count;
  return count;
}

StepRange WorkBudget::TakeSteps(const VisualPiece& piece, size_t first) {
  const auto tower =
      std::ranges::find_if(towers_, [&](const Tower& bucket) { return bucket.most_patches >= piece.patches; });
  if (tower == towers_.end()) return {.first = first};
  const double pairs = PairsOf(piece);
  for (size_t step = first; step < tower->steps.size(); ++step) {
    const double cost = tower->steps[step].row * piece.patches + tower->steps[step].pair * pairs;
    if (spent_ > 0 && cost > left()) return {first, step};
    spent_ += cost;
  }
  return {.first = first};
}

}  // namespace vlmc
