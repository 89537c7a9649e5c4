#pragma once

#include <atomic>
#include <bit>
#include <cmath>
#include <cstring>
#include <deque>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "plan/program_generated.h"
#include "runtime/device/device.h"
#include "runtime/engine/batch.h"
#include "runtime/engine/engine.h"
#include "runtime/engine/prompter.h"
#include "tests/tokenizer/fixtures.h"

// A model with no arithmetic, for testing what surrounds one. Its vocabulary is that of kByteLevel.
namespace vlmc::toy {

inline constexpr int kVocabSize = 15;
inline constexpr int32_t kEndToken = 13;
inline constexpr int32_t kPoison = 14;  // A context that ends with it has logits that are not finite.
inline constexpr BatchLimits kLimits = {.tokens = 16,
                                        .query_tokens = 16,
                                        .sequences = 4,
                                        .pages = 64,
                                        .adjustments = 60,
                                        .page_tokens = 4,
                                        .rows = 4,
                                        .vocab_size = kVocabSize};
inline constexpr size_t kTowerSteps = 3;  // Each takes one flop a patch, and a token takes one too.

MATCHER_P(FailsWith, text, absl::StrCat("fails with \"", text, "\"")) {
  absl::Status status;
  if constexpr (requires { arg.status(); }) {
    status = arg.status();
  } else {
    status = arg;
  }
  *result_listener << status;
  return !status.ok() && status.message().find(text) != std::string_view::npos;
}

// Entries: 0 is `forward` for a lone decode, 1 for any decode, 2 for anything; 3 is `logits`; 4 is `sample`.
// If the limits have a pool, 5 is `vision`, which turns each byte of its pixels into a row.
inline fb::ProgramT Describe(const BatchLimits& limits = kLimits) {
  fb::ProgramT program;
  program.target = "cpu";
  program.dtype = "f32";
  program.page_bytes = 1;
  program.page_tokens = limits.page_tokens;
  const auto add = [&](const char* name, const std::map<std::string, int>& most) {
    fb::EntryT& entry = *program.entries.emplace_back(std::make_unique<fb::EntryT>());
    entry.name = name;
    for (const auto& [size, value] : most) {
      entry.limits.push_back(std::make_unique<fb::LimitT>(fb::LimitT{{}, size, value}));
      const size_t steps = size == ports::kNumPatches ? kTowerSteps : size == ports::kNumTokens ? 1 : 0;
      for (size_t step = 0; step < steps; ++step) {
        fb::StepT& added = *entry.steps.emplace_back(std::make_unique<fb::StepT>());
        added.flops = static_cast<float>(value);
        added.work.Set(fb::HostT());
      }
    }
  };
  add(ports::kForward, {{ports::kNumTokens, 1}, {ports::kQueryTokens, 1}});
  add(ports::kForward, {{ports::kNumTokens, std::min(limits.sequences, limits.tokens)}, {ports::kQueryTokens, 1}});
  add(ports::kForward, {{ports::kNumTokens, limits.tokens},
                        {ports::kQueryTokens, limits.query_tokens},
                        {ports::kNumSequences, limits.sequences},
                        {ports::kNumPages, limits.pages}});
  add(ports::kLogits, {{ports::kNumRows, limits.rows}});
  add(ports::kSample, {{ports::kNumRows, limits.rows}, {ports::kNumAdjustments, limits.adjustments}});
  program.text = std::make_unique<fb::TextModelT>();
  program.text->name = program.text->architecture = program.text->weight_format = "toy";
  program.text->vocab_size = kVocabSize;
  program.text->max_model_len = limits.pages * limits.page_tokens;
  program.text->tokenizer_json = FileWith(kByteLevel);
  program.text->chat_template = "{% for m in messages %}{{ m.content }}{% endfor %}{{ extra }}";
  if (limits.pool_rows == 0) return program;
  add(ports::kVision, {{ports::kNumPatches, limits.pool_rows}, {ports::kNumVisualTokens, limits.pool_rows}});
  program.ports.push_back(
      std::make_unique<fb::PortT>(fb::PortT{{}, "visual_pool_0", static_cast<uint64_t>(limits.pool_rows)}));
  program.text->vision = std::make_unique<fb::VisionModelT>();
  program.text->vision->results = 1;
  program.text->vision->pool_rows = limits.pool_rows;
  program.text->vision->sizing.Set(fb::AreaSizingT());
  return program;
}

// A piece with a row for each of `pixels`, in the same order.
inline VisualPiece PieceOf(int first_token, const std::vector<uint8_t>& pixels) {
  const auto tokens = static_cast<int32_t>(pixels.size());
  VisualPiece piece = {
      .patches = tokens, .tokens = tokens, .pixels = {pixels.begin(), pixels.end()}, .first_token = first_token};
  piece.digest = DigestOf(std::as_bytes(std::span(pixels)));
  for (int32_t row = 0; row < tokens; ++row) piece.rows.push_back(row);
  return piece;
}

class Program {
 public:
  explicit Program(const fb::ProgramT& program) { builder_.Finish(fb::Program::Pack(builder_, &program)); }
  const fb::Program& get() const { return *fb::GetProgram(builder_.GetBufferPointer()); }

 private:
  flatbuffers::FlatBufferBuilder builder_;
};

// What the KV cache holds for a context's token number `index`. For text at its plain position, that is its id.
inline int32_t Cell(int32_t token, uint8_t pixel, Batch::Position position, int index) {
  const int offset = (position.time - index) + 3 * (position.height - index) + 9 * (position.width - index);
  return token + 16 * (pixel + 256 * offset);
}

// A hash of all that a real sample depends on. The token is never kEndToken or kPoison, unless it is forced.
inline ports::Sample SampleOf(std::span<const int32_t> context, const ports::SamplingRow& row,
                              std::span<const ports::Adjustment> adjustments, std::span<const uint32_t> masks) {
  if (context.back() == kPoison) return {.token = ports::kNoToken};
  uint32_t hash = row.temperature > 0 ? row.seed_low : 0;
  for (const int32_t token : context) hash = (hash ^ (hash >> 15)) * 0x9E3779B1U + token + 1;
  const float logprob = -static_cast<float>(hash % 1000);
  uint32_t allowed = row.mask == 0 ? (1U << kEndToken) - 1 : masks[row.mask - 1];
  for (const ports::Adjustment& adjustment : adjustments.subspan(row.first_adjustment, row.adjustment_count)) {
    if (adjustment.bias >= 100) return {.token = adjustment.token, .logprob = logprob};
    if (std::isinf(adjustment.bias)) {
      allowed &= ~(1U << adjustment.token);
    } else {
      hash = hash * 31 + adjustment.token + static_cast<int32_t>(16 * (adjustment.bias + adjustment.penalty));
    }
  }
  const auto first = static_cast<int>(hash % kEndToken);
  return {.token = (first + std::countr_zero(allowed >> first | allowed << (kVocabSize - first))) % kVocabSize,
          .logprob = logprob};
}

// Keeps cells in a paged cache, and samples from what it reads back through the page lists.
class ToyDevice final : public Device {
 public:
  explicit ToyDevice(int page_tokens = kLimits.page_tokens) : page_tokens_(page_tokens) {}

  std::string Name() const override { return "toy"; }
  DeviceMemory Memory() const override { return {}; }
  absl::Status Load(int64_t kv_pages) override {
    cache_.assign(kv_pages * page_tokens_, -1);
    return absl::OkStatus();
  }

  absl::Status Submit(const Job& job) override {
    EXPECT_LT(results_.size(), kMaxJobsInFlight);
    if (!results_.empty()) ++jobs_run_ahead;
    results_.emplace_back();
    if (job.entries.front() == kVisionEntry) RunTower(job);
    if (job.entries.front() < kLogitsEntry) Forward(job);
    if (job.entries.back() != kSampleEntry) return absl::OkStatus();
    samples_.clear();
    for (size_t row = 0; row < contexts_.size(); ++row) samples_.push_back(Sample(job, row));
    results_.back() = samples_;
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<Bytes>> Wait() override {
    steps_allowed.wait(0);
    --steps_allowed;
    if (broken) return absl::InternalError("the toy caught fire");
    read_ = std::move(results_.front());
    results_.pop_front();
    return std::vector<Bytes>{std::as_bytes(std::span(read_))};
  }

  void Allow(int steps = std::numeric_limits<int>::max()) {
    steps_allowed = steps;
    steps_allowed.notify_all();
  }

  std::vector<uint8_t> pool;
  std::vector<int32_t> script;  // If set, a context of n tokens is followed by script[n], over and over.
  std::atomic<int> steps_allowed = std::numeric_limits<int>::max();  // Wait blocks at 0.
  std::atomic<bool> broken = false;
  std::atomic<int> jobs_run_ahead = 0;

  template <typename T>
  static std::span<const T> Input(const Job& job, std::string_view port) {
    const Bytes bytes = std::ranges::find(job.inputs, port, &Job::Input::port)->bytes;
    return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
  }

 private:
  static constexpr int kLogitsEntry = 3;
  static constexpr int kSampleEntry = 4;
  static constexpr int kVisionEntry = 5;

  void RunTower(const Job& job) {
    if (job.steps.starts()) {
      const auto pixels = Input<uint8_t>(job, ports::kPixels);
      tower_.assign(pixels.begin(), pixels.end());
    } else {
      EXPECT_EQ(job.steps.first, next_step_);
    }
    next_step_ = job.steps.end;
    EXPECT_EQ(job.copies.empty(), !job.steps.finishes());
    for (const Job::Copy& copy : job.copies) {
      for (size_t row = 0; row < copy.bytes; ++row) pool.at(copy.offset + row) = tower_.at(row);
    }
  }

  // All rows read the cache as it was before the job, but for their own sequence's writes.
  void Forward(const Job& job) {
    const auto rows = Input<int32_t>(job, ports::kLogitRows);
    const std::vector<int32_t> before = cache_;
    if (!rows.empty()) contexts_.assign(rows.size(), {});
    for (const ports::SequenceRow& sequence : Input<ports::SequenceRow>(job, ports::kSequences)) {
      const auto pages = Input<int32_t>(job, ports::kPages).subspan(sequence.first_page);
      std::vector<int32_t> context(sequence.context_length - sequence.token_count);
      for (size_t index = 0; index < context.size(); ++index) {
        context[index] = before.at(pages[index / page_tokens_] * page_tokens_ + index % page_tokens_);
      }
      for (int row = sequence.first_token; row < sequence.first_token + sequence.token_count; ++row) {
        const int32_t id = Input<int32_t>(job, ports::kTokenIds)[row];
        const int32_t pool_row = pool.empty() ? Batch::kTextRow : Input<int32_t>(job, ports::kVisualRows)[row];
        context.push_back(Cell(id >= 0 ? id : std::max(0, samples_.at(-1 - id).token),
                               pool_row < 0 ? 0 : pool.at(pool_row),
                               Input<Batch::Position>(job, ports::kPositions)[row], static_cast<int>(context.size())));
        cache_.at(Input<int32_t>(job, ports::kKvSlots)[row]) = context.back();
        if (const auto wanted = std::ranges::find(rows, row); wanted != rows.end())
          contexts_[wanted - rows.begin()] = context;
      }
    }
  }

  ports::Sample Sample(const Job& job, size_t row) const {
    const ports::SamplingRow& settings = Input<ports::SamplingRow>(job, ports::kSampling)[row];
    ports::Sample sample = SampleOf(contexts_[row], settings, Input<ports::Adjustment>(job, ports::kAdjustments),
                                    Input<uint32_t>(job, ports::kMasks));
    if (!script.empty()) sample = {.token = script[contexts_[row].size() % script.size()], .logprob = -0.5};
    for (int rank = 0; rank < settings.top_logprobs; ++rank) {
      sample.top_tokens[rank] = (sample.token + rank) % kVocabSize;
      sample.top_logprobs[rank] = rank == 0 ? sample.logprob : -std::numeric_limits<float>::infinity();
    }
    return sample;
  }

  int page_tokens_;
  std::vector<int32_t> cache_;
  std::vector<uint8_t> tower_;
  size_t next_step_ = 0;
  std::vector<std::vector<int32_t>> contexts_;  // What stands for the logits.
  std::vector<ports::Sample> samples_;
  std::deque<std::vector<ports::Sample>> results_;
  std::vector<ports::Sample> read_;
};

// Allows tokens that differ from the last one in their remainder by three, and ends after the third 0.
class ToyGrammar final : public Grammar, public Constraint {
 public:
  std::unique_ptr<Constraint> Start() const override { return std::make_unique<ToyGrammar>(); }
  void FillMask(std::span<uint32_t> mask) override {
    mask[0] = ~(0b1001001001001U << (last_ % 3)) & ((1U << kEndToken) - 1);
  }
  bool Accept(int32_t token) override {
    zeros_ += token == 0 ? 1 : 0;
    return std::exchange(last_, token) % 3 != token % 3;
  }
  bool finished() const override { return zeros_ == 3; }

 private:
  int32_t last_ = 1;
  int zeros_ = 0;
};

inline EngineOptions Options() {
  return {.memory = {.kv_pages = 16, .context = 64},
          .max_sequences = kLimits.sequences,
          .vocab_size = kVocabSize,
          .stop_token_ids = {kEndToken},
          .run_ahead = true};
}

struct Model {
  explicit Model(const EngineOptions& options = Options(), const fb::ProgramT& description = Describe())
      : program(description),
        prompter(Prompter::Load(*program.get().text()).value()),
        engine(StepRunner::Create(program.get(), device).value(), prompter.tokenizer(), options) {
    EXPECT_TRUE(device.Load(options.memory.kv_pages).ok());
  }
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;
  ~Model() { device.Allow(); }

  Program program;
  ToyDevice device;
  Prompter prompter;
  Engine engine;
};

}  // namespace vlmc::toy
