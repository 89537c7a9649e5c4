#include "tools/vlmrun/bench.h"

#include <algorithm>
#include <cstdio>
#include <random>
#include <vector>

#include "absl/strings/str_format.h"
#include "support/json.h"
#include "support/math.h"
#include "support/status.h"

namespace vlmc {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kPrefillRuns = 5;
constexpr int kWarmUpInput = 16;
constexpr int kWarmUpOutput = 4;
// A longer prompt takes so many steps that one reading is a fair sample, and it may take minutes.
constexpr int kLongestRepeatedInput = 8192;

struct Timings {
  std::vector<double> prefills;
  std::vector<double> steps;
};

class Benchmark {
 public:
  Benchmark(Engine& engine, const BenchOptions& options) : engine_(engine), options_(options) {}

  absl::Status CheckFits() const {
    const EngineOptions& engine = engine_.options();
    if (options_.batch_size > engine.max_sequences) {
      return Invalid("--batch-size is ", options_.batch_size, ", but the plan runs at most ", engine.max_sequences,
                     " sequences; lower it, or compile again with a higher --max-num-seqs");
    }
    if (const int64_t length = int64_t{options_.input_len} + options_.output_len; length > engine.memory.context) {
      return Invalid("--input-len and --output-len come to ", length, " tokens, but the context is ",
                     engine.memory.context, "; lower them");
    }
    const int64_t pages =
        options_.batch_size * CeilDiv(options_.input_len + LongestOutput(), engine_.limits().page_tokens);
    if (pages > engine.memory.kv_pages) {
      return Invalid("the batch needs ", pages, " KV pages, but there are ", engine.memory.kv_pages,
                     "; lower --batch-size or the lengths");
    }
    return absl::OkStatus();
  }

  // From submitting one prompt to its first token.
  absl::StatusOr<double> TimeFirstToken(int input_len, int output_len) {
    std::vector<Request> requests = {RandomRequest(input_len, output_len)};
    std::optional<Clock::time_point> first;
    const Clock::time_point start = Clock::now();
    RETURN_IF_ERROR(
        engine_.Generate(std::move(requests), [&](const Output&) { first = first.value_or(Clock::now()); }));
    return Milliseconds(first.value_or(start) - start);
  }

  absl::StatusOr<Timings> Time() {
    const int input_len = std::min(options_.input_len, kLongestRepeatedInput);
    RETURN_IF_ERROR(TimeFirstToken(input_len, std::min(kWarmUpOutput, options_.output_len)).status());
    if (input_len < options_.input_len) return TimeBatch();
    std::vector<double> prefills(kPrefillRuns);
    for (double& time : prefills) {
      ASSIGN_OR_RETURN(time, TimeFirstToken(input_len, 1));
    }
    ASSIGN_OR_RETURN(Timings timings, TimeBatch());
    timings.prefills = std::move(prefills);
    return timings;
  }

 private:
  // The first prompt, and the steps between the last sequence's first token and the end of any sequence.
  absl::StatusOr<Timings> TimeBatch() {
    const int last = options_.batch_size - 1;
    std::vector<Request> requests;
    for (int index = 0; index <= last; ++index) {
      requests.push_back(RandomRequest(options_.input_len, index == last ? options_.output_len : LongestOutput()));
    }
    std::vector<Clock::time_point> times;
    times.reserve(options_.output_len);
    bool all_decode = true;
    Timings timings;
    const Clock::time_point start = Clock::now();
    RETURN_IF_ERROR(engine_.Generate(std::move(requests), [&](const Output& output) {
      if (timings.prefills.empty()) timings.prefills.push_back(Milliseconds(Clock::now() - start));
      if (output.index == last && all_decode) times.push_back(Clock::now());
      all_decode = all_decode && output.finish == FinishReason::kNone;
    }));
    if (times.size() < 2) return Invalid("the batch never decoded together; lower --batch-size or --input-len");
    for (size_t step = 1; step < times.size(); ++step) {
      timings.steps.push_back(Milliseconds(times[step] - times[step - 1]));
    }
    return timings;
  }

  // Early sequences decode while later prompts are read, so they need that many more tokens to last to the end.
  int LongestOutput() const {
    if (options_.batch_size == 1) return options_.output_len;
    const int prompt_tokens_a_step = engine_.limits().tokens - (options_.batch_size - 1);
    const int64_t head_start = CeilDiv(int64_t{options_.batch_size} * options_.input_len, prompt_tokens_a_step);
    const int room = engine_.options().memory.context - options_.input_len;
    return static_cast<int>(std::min<int64_t>(options_.output_len + head_start, room));
  }

  Request RandomRequest(int input_len, int output_len) {
    Request request = {.prompt = std::vector<int32_t>(input_len),
                       .sampling = {.temperature = options_.temperature, .seed = random_()},
                       .max_tokens = output_len,
                       .ignore_eos = true};
    std::uniform_int_distribution<int32_t> token(0, engine_.options().vocab_size - 1);
    std::ranges::generate(request.prompt, [&] { return token(random_); });
    return request;
  }

  Engine& engine_;
  BenchOptions options_;
  std::mt19937 random_{static_cast<uint32_t>(options_.input_len)};
};

}  // namespace

double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

absl::Status Bench(const LoadedModel& model, const BenchOptions& options, Clock::time_point started) {
  const double load_ms = Milliseconds(Clock::now() - started);
  Benchmark benchmark(*model.engine, options);
  RETURN_IF_ERROR(benchmark.CheckFits());
  ASSIGN_OR_RETURN(const double cold_ms, benchmark.TimeFirstToken(std::min(kWarmUpInput, options.input_len), 1));
  ASSIGN_OR_RETURN(const Timings timings, benchmark.Time());
  const double prefill_ms = Median(timings.prefills);
  const double decode_ms = Median(timings.steps);
  const double ready_ms = load_ms + cold_ms;

  if (options.json) {
    const Json report = {{"model", model.plan->program().text()->name()->string_view()},
                         {"device", model.device->Name()},
                         {"input_len", options.input_len},
                         {"output_len", options.output_len},
                         {"batch_size", options.batch_size},
                         {"temperature", options.temperature},
                         {"load_ms", load_ms},
                         {"ready_ms", ready_ms},
                         {"prefill_ms", prefill_ms},
                         {"prefill_runs", timings.prefills.size()},
                         {"decode_ms", decode_ms},
                         {"decode_steps", timings.steps.size()}};
    std::puts(WriteJson(report).c_str());
    return absl::OkStatus();
  }
  absl::PrintF("device   %s\n", model.device->Name());
  absl::PrintF("load     %9.3f ms, and %.3f ms to the first token\n", load_ms, ready_ms);
  absl::PrintF("prefill  %9.3f ms for %d tokens (%.0f tokens/s)\n", prefill_ms, options.input_len,
               1000 * (options.input_len / prefill_ms));
  absl::PrintF("decode   %9.3f ms a step at batch size %d (%.0f tokens/s)\n", decode_ms, options.batch_size,
               1000 * (options.batch_size / decode_ms));
  return absl::OkStatus();
}

}  // namespace vlmc
