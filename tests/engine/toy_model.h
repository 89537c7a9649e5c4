#pragma once

#include <atomic>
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
inline constexpr BatchLimits kLimits = {
    .tokens = 16, .query_tokens = 16, .sequences = 4, .pages = 64, .adjustments = 60, .page_tokens = 4};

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
    for (const auto& [size, value] : most)
      entry.limits.push_back(std::make_unique<fb::LimitT>(fb::LimitT{{}, size, value}));
  };
  add(ports::kForward, {{ports::kNumTokens, 1}, {ports::kQueryTokens, 1}});
  add(ports::kForward, {{ports::kNumTokens, std::min(limits.sequences, limits.tokens)}, {ports::kQueryTokens, 1}});
  add(ports::kForward, {{ports::kNumTokens, limits.tokens},
                        {ports::kQueryTokens, limits.query_tokens},
                        {ports::kNumSequences, limits.sequences},
                        {ports::kNumPages, limits.pages}});
  add(ports::kLogits, {{ports::kNumRows, limits.sequences}});
  add(ports::kSample, {{ports::kNumRows, limits.sequences}, {ports::kNumAdjustments, limits.adjustments}});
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

// A hash of all that a real sample depends on. It is never kEndToken or kPoison, unless a bias of 100 forces it.
inline int32_t NextToken(std::span<const int32_t> context, const ports::SamplingRow& row,
                         std::span<const ports::Adjustment> adjustments) {
  if (context.back() == kPoison) return ports::kNoToken;
  uint32_t hash = row.temperature > 0 ? row.seed_low : 0;
  for (const int32_t token : context) hash = (hash ^ (hash >> 15)) * 0x9E3779B1U + token + 1;
  for (const ports::Adjustment& adjustment : adjustments) {
    if (adjustment.bias >= 100) return adjustment.token;
    hash = hash * 31 + adjustment.token + static_cast<int32_t>(16 * (adjustment.bias + adjustment.penalty));
  }
  return static_cast<int32_t>(hash % kEndToken);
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
    if (!job.copies.empty()) {
      const auto pixels = Input<uint8_t>(job, ports::kPixels);
      const Job::Copy& copy = job.copies.front();
      for (size_t row = 0; row < copy.bytes; ++row) pool.at(copy.offset + row) = pixels[row];
      results_.emplace_back();
      return absl::OkStatus();
    }
    for (const ports::SequenceRow& sequence : Input<ports::SequenceRow>(job, ports::kSequences)) Forward(job, sequence);
    const auto rows = Input<int32_t>(job, ports::kLogitRows);
    if (!rows.empty()) samples_.clear();
    for (const ports::SequenceRow& sequence : Input<ports::SequenceRow>(job, ports::kSequences)) {
      const auto row = std::ranges::find(rows, sequence.first_token + sequence.token_count - 1);
      if (row != rows.end()) samples_.push_back(Sample(job, sequence, row - rows.begin()));
    }
    results_.emplace_back(samples_.begin(), samples_.begin() + std::ssize(rows));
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
  void Forward(const Job& job, const ports::SequenceRow& sequence) {
    const int end = sequence.first_token + sequence.token_count;
    for (int row = sequence.first_token; row < end; ++row) {
      const int32_t id = Input<int32_t>(job, ports::kTokenIds)[row];
      const int32_t pool_row = pool.empty() ? Batch::kTextRow : Input<int32_t>(job, ports::kVisualRows)[row];
      cache_.at(Input<int32_t>(job, ports::kKvSlots)[row]) =
          Cell(id >= 0 ? id : std::max(0, samples_.at(-1 - id).token), pool_row < 0 ? 0 : pool.at(pool_row),
               Input<Batch::Position>(job, ports::kPositions)[row], sequence.context_length - end + row);
    }
  }

  ports::Sample Sample(const Job& job, const ports::SequenceRow& sequence, size_t row) const {
    const auto pages = Input<int32_t>(job, ports::kPages).subspan(sequence.first_page);
    std::vector<int32_t> context(sequence.context_length);
    for (int index = 0; index < sequence.context_length; ++index) {
      context[index] = cache_.at(pages[index / page_tokens_] * page_tokens_ + index % page_tokens_);
    }
    const ports::SamplingRow& settings = Input<ports::SamplingRow>(job, ports::kSampling)[row];
    const auto adjustments = Input<ports::Adjustment>(job, ports::kAdjustments)
                                 .subspan(settings.first_adjustment, settings.adjustment_count);
    ports::Sample sample = {
        .token = script.empty() ? NextToken(context, settings, adjustments) : script[context.size() % script.size()],
        .logprob = -0.5};
    for (int rank = 0; rank < settings.top_logprobs; ++rank) {
      sample.top_tokens[rank] = (sample.token + rank) % kVocabSize;
      sample.top_logprobs[rank] = rank == 0 ? sample.logprob : -std::numeric_limits<float>::infinity();
    }
    return sample;
  }

  int page_tokens_;
  std::vector<int32_t> cache_;
  std::vector<ports::Sample> samples_;
  std::deque<std::vector<ports::Sample>> results_;
  std::vector<ports::Sample> read_;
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
