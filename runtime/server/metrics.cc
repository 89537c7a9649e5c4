#include "runtime/server/metrics.h"

#include <initializer_list>
#include <utility>
#include <vector>

#include "prometheus/counter.h"
#include "prometheus/gauge.h"
#include "prometheus/histogram.h"
#include "prometheus/registry.h"
#include "prometheus/text_serializer.h"

namespace vlmc {
namespace {

using prometheus::Counter;
using prometheus::Histogram;
using prometheus::Labels;
using Bounds = Histogram::BucketBoundaries;

// vLLM's bounds, which alerts refer to. Those below its lowest are ours, since most of our times would fall there.
const Bounds kFirstTokenBounds = {0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75,
                                  1,     2.5,   5,    7.5,  10,   20,   40,   80,  160,  640, 2560};
const Bounds kTokenBounds = {0.0005, 0.001, 0.002, 0.003, 0.005, 0.0075, 0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2,
                             0.3,    0.4,   0.5,   0.75,  1,     2.5,    5,    7.5,   10,   20,    40,  80};
const Bounds kRequestBounds = {0.01, 0.03, 0.1, 0.3, 0.5, 0.8, 1,   1.5, 2,   2.5, 5,    10,
                               15,   20,   30,  40,  50,  60,  120, 240, 480, 960, 1920, 7680};

Bounds CountBounds(int most) {
  Bounds bounds;
  for (int64_t power = 1; power <= most; power *= 10) {
    for (const int64_t bound : {power, 2 * power, 5 * power}) {
      if (bound <= most) bounds.push_back(static_cast<double>(bound));
    }
  }
  return bounds;
}

double Seconds(Metrics::Clock::duration time) { return std::chrono::duration<double>(time).count(); }

}  // namespace

struct Metrics::State {
  Histogram& NewHistogram(const char* name, const char* help, const Bounds& bounds) {
    return prometheus::BuildHistogram().Name(name).Help(help).Labels(labels).Register(registry).Add({}, bounds);
  }
  prometheus::Family<Counter>& NewCounters(const char* name, const char* help) {
    return prometheus::BuildCounter().Name(name).Help(help).Labels(labels).Register(registry);
  }

  const Engine& engine;
  Labels labels;
  prometheus::Registry registry{};

  Histogram& first_token =
      NewHistogram("vllm:time_to_first_token_seconds", "From a request's body to its first token", kFirstTokenBounds);
  Histogram& between_tokens = NewHistogram("vllm:inter_token_latency_seconds", "Between two tokens", kTokenBounds);
  Histogram& mean_token =
      NewHistogram("vllm:request_time_per_output_token_seconds", "A sequence's mean time a token", kTokenBounds);
  Histogram& whole =
      NewHistogram("vllm:e2e_request_latency_seconds", "From a request's body to its last token", kRequestBounds);
  Histogram& queue = NewHistogram("vllm:request_queue_time_seconds", "In the engine's queue", kRequestBounds);
  Histogram& prefill =
      NewHistogram("vllm:request_prefill_time_seconds", "From the queue to the first token", kRequestBounds);
  Histogram& decode =
      NewHistogram("vllm:request_decode_time_seconds", "From the first token to the last", kRequestBounds);
  Histogram& inference =
      NewHistogram("vllm:request_inference_time_seconds", "From the queue to the last token", kRequestBounds);
  Histogram& prompt_tokens =
      NewHistogram("vllm:request_prompt_tokens", "Of a prompt", CountBounds(engine.options().memory.context));
  Histogram& reply_tokens =
      NewHistogram("vllm:request_generation_tokens", "Of a reply", CountBounds(engine.options().memory.context));
  prometheus::Family<Counter>& finished = NewCounters("vllm:request_success_total", "Sequences that came to their end");
  Counter& stopped = finished.Add({{"finished_reason", "stop"}});
  Counter& cut_off = finished.Add({{"finished_reason", "length"}});
  Counter& looped = finished.Add({{"finished_reason", "repetition"}});
  prometheus::Family<Counter>& responses = NewCounters("vlmc:responses_total", "Calls by how they ended");
};

Metrics::Metrics(const Engine& engine, const std::string& model_name)
    : state_(new State{.engine = engine, .labels = {{"model_name", model_name}, {"engine", "0"}}}) {
  const EngineOptions& options = engine.options();
  prometheus::BuildGauge()
      .Name("vllm:cache_config_info")
      .Help("The KV cache's settings")
      .Register(state_->registry)
      .Add({{"engine", "0"},
            {"block_size", absl::StrCat(engine.limits().page_tokens)},
            {"num_gpu_blocks", absl::StrCat(options.memory.kv_pages)},
            {"enable_prefix_caching", options.caches.enabled ? "True" : "False"}})
      .Set(1);
}

Metrics::~Metrics() = default;

void Metrics::CountToken(const Output& output, Sequence& sequence) {
  State& state = *state_;
  const Clock::time_point now = Clock::now();
  if (sequence.generated++ == 0) {
    const std::chrono::duration<double, std::milli> queued(output.queue_ms);
    sequence.admitted += std::chrono::duration_cast<Clock::duration>(queued);
    sequence.first_token = now;
    state.queue.Observe(output.queue_ms / 1000);
    state.prefill.Observe(Seconds(now - sequence.admitted));
    state.first_token.Observe(Seconds(now - sequence.arrived));
  } else {
    state.between_tokens.Observe(Seconds(now - sequence.last_token));
  }
  sequence.last_token = now;
  if (output.finish == FinishReason::kNone) return;

  const double decoding = Seconds(now - sequence.first_token);
  state.decode.Observe(decoding);
  if (sequence.generated > 1) state.mean_token.Observe(decoding / static_cast<double>(sequence.generated - 1));
  state.inference.Observe(Seconds(now - sequence.admitted));
  state.whole.Observe(Seconds(now - sequence.arrived));
  state.prompt_tokens.Observe(static_cast<double>(sequence.prompt_tokens));
  state.reply_tokens.Observe(static_cast<double>(sequence.generated));
  if (output.finish == FinishReason::kStop) return state.stopped.Increment();
  (output.finish == FinishReason::kLength ? state.cut_off : state.looped).Increment();
}

void Metrics::CountResponse(int http_status) {
  state_->responses.Add({{"status", absl::StrCat(http_status)}}).Increment();
}

std::string Metrics::Text(int64_t preparing) const {
  const EngineStats stats = state_->engine.stats();
  prometheus::Registry now;
  const auto gauge = [&](const char* name, const char* help, double value) {
    prometheus::BuildGauge().Name(name).Help(help).Register(now).Add(state_->labels).Set(value);
  };
  const auto counter = [&](const char* name, const char* help, double value) {
    prometheus::BuildCounter().Name(name).Help(help).Register(now).Add(state_->labels).Increment(value);
  };
  gauge("vllm:num_requests_running", "Sequences that hold KV pages", stats.running);
  gauge("vllm:num_requests_waiting", "Sequences in the queue, and calls on their way to it", stats.waiting + preparing);
  gauge("vllm:kv_cache_usage_perc", "The share of KV pages that sequences hold, from 0 to 1",
        static_cast<double>(stats.kv_pages_in_use) / state_->engine.options().memory.kv_pages);
  gauge("vlmc:pool_rows_in_use", "Results of the vision tower that sequences hold", stats.pool_rows_in_use);
  counter("vllm:prompt_tokens_total", "Of the sequences that have had a token", stats.prompt_tokens);
  counter("vllm:generation_tokens_total", "Tokens generated", stats.generated_tokens);
  counter("vllm:num_preemptions_total", "Times that a sequence gave up its pages", stats.preemptions);
  counter("vllm:prefix_cache_queries_total", "Tokens looked up in the prefix cache", stats.prefix_queries);
  counter("vllm:prefix_cache_hits_total", "Tokens found in the prefix cache", stats.prefix_hits);
  counter("vllm:mm_cache_queries_total", "Jobs of the vision tower looked up in its cache", stats.vision_queries);
  counter("vllm:mm_cache_hits_total", "Jobs of the vision tower found in its cache", stats.vision_hits);
  counter("vlmc:steps_total", "Steps of the engine", stats.steps);
  counter("vlmc:busy_seconds_total", "Time with a step on the device", stats.busy_seconds);

  std::vector<prometheus::MetricFamily> families = now.Collect();
  families.append_range(state_->registry.Collect());
  return prometheus::TextSerializer().Serialize(families);
}

}  // namespace vlmc
