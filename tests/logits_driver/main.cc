// Gives model tests the logits of a plan on its device: `logits_driver PLAN JOB.json OUT.f32`.
//
// JOB.json is {"sequences": [...], "steps": [[tokens of sequence 0, of sequence 1, ...], ...]}. Each step is one
// batch, over shuffled pages. With "chunk": N instead of "steps", each step takes up to N tokens of every prompt, or
// else one token of its continuation. With "high_page": N, half of the pages are the first of the pool, and half are
// its last, from page N on. An offset that wraps then lands on a page in use, where it would otherwise do no harm.
//
// A sequence is a list of token ids, or
//   {"prompt": "text as the chat template writes it, with one marker for each visual",
//    "visuals": [{"image": "a.png"}, {"frames": ["0.png", "1.png"], "fps": 2}, {"video": "a.mp4"}],
//    "options": {"min_pixels": 1, "max_pixels": 2, "total_pixels": 3, "fps": 4, "max_frames": 5, "low_detail": true},
//    "continuation": [token ids]}
// of which only "prompt" is required. A visual may have options of its own, as "fps" is above.
//
// OUT.f32 gets a row of logits for the last token of each sequence in each step. Stdout gets
//   {"sequences": [{"tokens": [ids], "positions": [[time, height, width], ...]}, ...], "rows": [[sequence, index],
//   ...]}
// with the continuation among the tokens, and the place of each row's token.

#include <algorithm>
#include <cstdio>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "runtime/engine/open_device.h"
#include "runtime/engine/prompter.h"
#include "runtime/engine/step_runner.h"
#include "runtime/engine/visual_pool.h"
#include "support/json.h"
#include "support/log.h"
#include "support/math.h"
#include "support/status.h"

namespace vlmc {
namespace {

struct Sequence {
  int left() const { return static_cast<int>(tokens.size()) - cached; }

  std::vector<int32_t> tokens;
  int prompt_length = 0;
  VisualCursor visuals;
  std::vector<int32_t> pages;
  int cached = 0;
  Json positions = Json::array();
};

VisualOptions WithOptions(VisualOptions options, const Json& given) {
  const auto read = [&]<typename T>(const char* name, std::optional<T>& option) {
    if (given.contains(name)) option = given.at(name).get<T>();
  };
  read("min_pixels", options.min_pixels);
  read("max_pixels", options.max_pixels);
  read("total_pixels", options.total_pixels);
  read("fps", options.fps);
  read("max_frames", options.max_frames);
  options.low_detail = given.value("low_detail", options.low_detail);
  return options;
}

absl::StatusOr<Media> ReadMedia(const Json& visual, const VisualOptions& options) {
  Media media = {.name = WriteJson(visual), .options = WithOptions(options, visual)};
  if (visual.contains("frames")) media.kind = Media::Kind::kFrames;
  if (visual.contains("video")) media.kind = Media::Kind::kVideoFile;
  // A JSON string iterates as a list of itself.
  for (const Json& path : visual.value("frames", visual.value("video", visual.value("image", Json())))) {
    ASSIGN_OR_RETURN(media.files.emplace_back(), ReadFile(path.get<std::string>()));
  }
  return media;
}

absl::StatusOr<Sequence> ReadSequence(const Json& given, const fb::Program& program) {
  if (given.is_array()) {
    return Sequence{.tokens = given.get<std::vector<int32_t>>(), .prompt_length = static_cast<int>(given.size())};
  }
  ASSIGN_OR_RETURN(Prompter prompter, Prompter::Load(*program.text()));
  RETURN_IF_ERROR(prompter.LoadVision(program, program.text()->max_model_len()));
  std::vector<Media> media;
  for (const Json& visual : given.value("visuals", Json::array())) {
    ASSIGN_OR_RETURN(media.emplace_back(), ReadMedia(visual, WithOptions({}, given.value("options", Json::object()))));
  }
  StageTimes times;
  ASSIGN_OR_RETURN(Prompt prompt,
                   prompter.EncodeRendered(given.at("prompt").get<std::string>(), std::move(media), times));
  Sequence sequence = {.tokens = prompt.tokens,
                       .prompt_length = static_cast<int>(prompt.tokens.size()),
                       .visuals = {.prompt = std::move(prompt.visuals)}};
  for (const Json& token : given.value("continuation", Json::array())) sequence.tokens.push_back(token.get<int32_t>());
  return sequence;
}

// Returns the size of the pool.
int DealPages(std::vector<Sequence>& sequences, int page_tokens, int high_page) {
  std::vector<int32_t> pages;
  for (Sequence& sequence : sequences) {
    sequence.pages.resize(CeilDiv(std::ssize(sequence.tokens), page_tokens));
    pages.resize(pages.size() + sequence.pages.size());
  }
  const int low_pages = static_cast<int>(pages.size() / 2);
  std::iota(pages.begin(), pages.begin() + low_pages, 0);
  std::iota(pages.begin() + low_pages, pages.end(), std::max(low_pages, high_page));
  const int pool_pages = pages.empty() ? 0 : pages.back() + 1;
  std::ranges::shuffle(pages, std::mt19937(pages.size()));
  auto next = pages.begin();
  for (Sequence& sequence : sequences) std::ranges::generate(sequence.pages, [&] { return *next++; });
  return pool_pages;
}

class Stepper {
 public:
  Stepper(StepRunner runner, std::vector<Sequence> sequences)
      : runner_(std::move(runner)), sequences_(std::move(sequences)), pool_(runner_.limits().pool_rows) {}

  // A sequence advances by less than its count if it has to wait for the pool.
  absl::Status Step(const std::vector<int>& counts) {
    Batch batch;
    for (size_t index = 0; index < counts.size(); ++index) {
      if (counts[index] > sequences_.at(index).left()) return Invalid("steps overrun sequence ", index);
      if (counts[index] > 0) Advance(index, counts[index], batch);
    }
    pool_.EndBatch();
    if (batch.sequences.empty()) return absl::OkStatus();
    RETURN_IF_ERROR(runner_.Submit(batch));
    ASSIGN_OR_RETURN(const std::span<const float> logits, runner_.WaitForLogits());
    logits_.append(AsText(std::as_bytes(logits)));
    return absl::OkStatus();
  }

  absl::Status RunInChunks(int chunk) {
    if (chunk < 1) return Invalid("the chunk must be positive");
    while (std::ranges::any_of(sequences_, &Sequence::left)) {
      std::vector<int> counts;
      int room = runner_.limits().tokens;
      for (const Sequence& sequence : sequences_) {
        counts.push_back(
            std::min({chunk, room, sequence.left(), std::max(sequence.prompt_length - sequence.cached, 1)}));
        room -= counts.back();
      }
      RETURN_IF_ERROR(Step(counts));
    }
    return absl::OkStatus();
  }

  const std::string& logits() const { return logits_; }

  Json Report() const {
    Json sequences = Json::array();
    for (const Sequence& sequence : sequences_) {
      sequences.push_back({{"tokens", sequence.tokens}, {"positions", sequence.positions}});
    }
    return {{"sequences", std::move(sequences)}, {"rows", rows_}};
  }

 private:
  void Advance(size_t index, int wanted, Batch& batch) {
    Sequence& sequence = sequences_[index];
    WorkBudget unbounded;
    const int count = pool_.Place(sequence.visuals, sequence.cached, wanted, batch, unbounded);
    if (count == 0) return;
    batch.AddText(std::span(sequence.tokens).subspan(sequence.cached, count), sequence.cached,
                  std::span(sequence.pages).first(CeilDiv(sequence.cached + count, runner_.limits().page_tokens)),
                  sequence.visuals.prompt.get());
    batch.AddLogitRow();
    for (const auto& [time, height, width] : std::span(batch.positions).last(count)) {
      sequence.positions.push_back({time, height, width});
    }
    sequence.cached += count;
    rows_.push_back({index, sequence.cached - 1});
  }

  StepRunner runner_;
  std::vector<Sequence> sequences_;
  VisualPool pool_;
  std::string logits_;
  Json rows_ = Json::array();
};

absl::Status Run(const char* plan_path, const char* job_path, const char* out_path) {
  ASSIGN_OR_RETURN(const std::string job_text, ReadFile(job_path));
  ASSIGN_OR_RETURN(const Json job, ParseJson(job_text));
  ASSIGN_OR_RETURN(const auto plan, PlanFile::Open(plan_path));
  ASSIGN_OR_RETURN(const auto device, OpenDevice(*plan, /*threads=*/0));
  ASSIGN_OR_RETURN(StepRunner runner, StepRunner::Create(plan->program(), *device));

  std::vector<Sequence> sequences;
  for (const Json& given : job.at("sequences")) {
    ASSIGN_OR_RETURN(sequences.emplace_back(), ReadSequence(given, plan->program()));
  }
  RETURN_IF_ERROR(device->Load(DealPages(sequences, runner.limits().page_tokens, job.value("high_page", 0))));

  Stepper stepper(std::move(runner), std::move(sequences));
  if (job.contains("chunk")) {
    RETURN_IF_ERROR(stepper.RunInChunks(job.at("chunk").get<int>()));
  } else {
    for (const Json& counts : job.at("steps")) RETURN_IF_ERROR(stepper.Step(counts.get<std::vector<int>>()));
  }
  std::puts(WriteJson(stepper.Report()).c_str());
  return WriteFile(out_path, stepper.logits());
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
