#include "runtime/grammar/work_limits.h"

#include <algorithm>
#include <cstdint>
#include <ctime>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "support/status.h"

namespace vlmc {
namespace {

constexpr size_t kMaxAllocatedBytes = size_t{1} << 30;  // In all, freed or not.
constexpr intptr_t kMaxStackBytes = 1 << 20;
// Reading a thread's clock is a system call, which most masks never need.
constexpr int64_t kStepsBetweenClocks = 1 << 14;
constexpr size_t kBytesAsOneStep = 16;
constexpr size_t kMaxMessageBytes = 400;

struct Budget {
  double cpu_seconds;
  intptr_t stack_top;
  std::optional<double> deadline;
  int64_t steps_to_clock = kStepsBetweenClocks;
  size_t allocated = 0;
  std::string warning;
};

thread_local Budget* thread_budget = nullptr;

intptr_t StackPosition() { return reinterpret_cast<intptr_t>(__builtin_frame_address(0)); }

void CheckClock(Budget& budget) {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  const double now = static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) * 1e-9;
  budget.steps_to_clock = kStepsBetweenClocks;
  if (!budget.deadline) budget.deadline = now + budget.cpu_seconds;
  budget.cpu_seconds = *budget.deadline - now;
  if (budget.cpu_seconds < 0) throw std::runtime_error("takes too much work; simplify it");
}

// XGrammar quotes its own source and, at any length, the input.
absl::Status Refusal(std::string_view message) {
  constexpr std::string_view kEndOfCondition = ") is false: ";
  if (const size_t at = message.find(kEndOfCondition); at != std::string_view::npos) {
    message.remove_prefix(at + kEndOfCondition.size());
  }
  return Invalid(absl::StripAsciiWhitespace(message.substr(0, std::min(message.find("; ignoring"), kMaxMessageBytes))));
}

}  // namespace

absl::Status RunWithinLimits(double& cpu_seconds, absl::FunctionRef<absl::Status()> work) {
  Budget budget = {.cpu_seconds = cpu_seconds, .stack_top = StackPosition()};
  Budget* const outer = std::exchange(thread_budget, &budget);
  absl::Status status;
  try {
    status = work();
  } catch (const std::exception& error) {
    status = Refusal(error.what());
  }
  thread_budget = outer;
  cpu_seconds = budget.cpu_seconds;
  return budget.warning.empty() ? status : InContext("cannot be enforced", Refusal(budget.warning));
}

}  // namespace vlmc

namespace xgrammar {

void Spend(size_t bytes) {
  vlmc::Budget* const budget = vlmc::thread_budget;
  if (budget == nullptr) return;
  if (budget->stack_top - vlmc::StackPosition() > vlmc::kMaxStackBytes) {
    throw std::runtime_error("its rules or references are nested too deeply; flatten them");
  }
  budget->allocated += bytes;
  if (budget->allocated > vlmc::kMaxAllocatedBytes) {
    throw std::runtime_error("takes more than 1 GiB to compile; simplify it");
  }
  budget->steps_to_clock -= static_cast<int64_t>(1 + bytes / vlmc::kBytesAsOneStep);
  if (budget->steps_to_clock < 0) vlmc::CheckClock(*budget);
}

// XGrammar calls these two in place of writing to stderr.
[[noreturn]] void LogFatalImpl(const std::string& file, int line, const std::string& message) {
  throw std::runtime_error(message);
}

void LogMessageImpl(const std::string& file, int line, int level, const std::string& message) {
  vlmc::Budget* const budget = vlmc::thread_budget;
  if (budget != nullptr && budget->warning.empty()) budget->warning = message;
}

}  // namespace xgrammar
