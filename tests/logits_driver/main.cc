// Gives model tests the logits of a plan on its device: `logits_driver PLAN JOB.json OUT.f32`.
// JOB.json is {"sequences": [[token ids], ...], "steps": [[tokens of sequence 0, of sequence 1, ...], ...]}. Each step
// is one job, over shuffled pages. OUT.f32 gets the logits of the last token of each sequence in each step.

#include <algorithm>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "runtime/engine/open_device.h"
#include "runtime/engine/step_runner.h"
#include "support/json.h"
#include "support/log.h"
#include "support/math.h"
#include "support/status.h"

namespace vlmc {
namespace {

struct Sequence {
  std::vector<int32_t> tokens;
  std::vector<int32_t> pages;
  int cached = 0;
};

// Returns how many pages there are.
int DealPages(std::vector<Sequence>& sequences, int page_tokens) {
  std::vector<int32_t> pages;
  for (Sequence& sequence : sequences) {
    sequence.pages.resize(CeilDiv(std::ssize(sequence.tokens), page_tokens));
    pages.resize(pages.size() + sequence.pages.size());
  }
  std::iota(pages.begin(), pages.end(), 0);
  std::ranges::shuffle(pages, std::mt19937(pages.size()));
  auto next = pages.begin();
  for (Sequence& sequence : sequences) std::ranges::generate(sequence.pages, [&] { return *next++; });
  return static_cast<int>(pages.size());
}

absl::StatusOr<Batch> Advance(std::vector<Sequence>& sequences, const std::vector<int>& counts, int page_tokens) {
  Batch batch;
  for (size_t index = 0; index < counts.size(); ++index) {
    Sequence& sequence = sequences.at(index);
    const int count = counts[index];
    if (count <= 0) continue;
    if (count > std::ssize(sequence.tokens) - sequence.cached) return Invalid("steps overrun sequence ", index);
    batch.AddText(std::span(sequence.tokens).subspan(sequence.cached, count), sequence.cached,
                  std::span(sequence.pages).first(CeilDiv(sequence.cached + count, page_tokens)));
    batch.AddLogitRow();
    sequence.cached += count;
  }
  return batch;
}

absl::Status Run(const char* plan_path, const char* job_path, const char* out_path) {
  ASSIGN_OR_RETURN(const std::string job_text, ReadFile(job_path));
  ASSIGN_OR_RETURN(const Json job, ParseJson(job_text));
  ASSIGN_OR_RETURN(const auto plan, PlanFile::Open(plan_path));
  ASSIGN_OR_RETURN(const auto device, OpenDevice(*plan, /*threads=*/0));
  ASSIGN_OR_RETURN(StepRunner runner, StepRunner::Create(plan->program(), *device));

  std::vector<Sequence> sequences;
  for (const Json& tokens : job.at("sequences")) sequences.push_back({.tokens = tokens.get<std::vector<int32_t>>()});
  const int page_tokens = runner.limits().page_tokens;
  RETURN_IF_ERROR(device->Load(DealPages(sequences, page_tokens)));

  std::string out;
  for (const Json& counts : job.at("steps")) {
    ASSIGN_OR_RETURN(const Batch batch, Advance(sequences, counts.get<std::vector<int>>(), page_tokens));
    if (batch.sequences.empty()) continue;
    RETURN_IF_ERROR(runner.Submit(batch));
    ASSIGN_OR_RETURN(const std::span<const float> logits, runner.WaitForLogits());
    out.append(AsText(std::as_bytes(logits)));
  }
  return WriteFile(out_path, out);
}

}  // namespace
}  // namespace vlmc

int main(int argc, char** argv) try {
  const absl::Status status =
      argc == 4 ? vlmc::Run(argv[1], argv[2], argv[3]) : vlmc::Invalid("usage: logits_driver PLAN JOB.json OUT.f32");
  if (!status.ok()) vlmc::Log(status.message());
  return status.ok() ? 0 : 1;
} catch (const std::exception& error) {
  vlmc::Log(error.what());
  return 1;
}
