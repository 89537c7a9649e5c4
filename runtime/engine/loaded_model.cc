#include "runtime/engine/loaded_model.h"

#include <algorithm>
#include <future>
#include <utility>

#include "runtime/cpu/host_memory.h"
#include "runtime/engine/open_device.h"
#include "support/log.h"
#include "support/parallel.h"
#include "support/status.h"

namespace vlmc {
namespace {

struct DeviceDefaults {
  double flops_per_ms;  // What prefill sustains.
  double prefill_budget_ms;
  double hang_timeout_seconds;
};

DeviceDefaults DefaultsFor(const PlanFile& plan, int threads) {
  if (!RunsOnCpu(plan)) return {.flops_per_ms = 6e11, .prefill_budget_ms = 32, .hang_timeout_seconds = 60};
  return {.flops_per_ms = 7e7 * (threads == 0 ? AvailableProcessors() : threads),
          .prefill_budget_ms = 500,
          .hang_timeout_seconds = 3600};
}

absl::Status ChooseScheduling(const PlanFile& plan, const LoadOptions& options, EngineOptions& engine) {
  const DeviceDefaults defaults = DefaultsFor(plan, options.threads);
  engine.prefill_budget = WorkBudget(
      plan.program(), defaults.flops_per_ms * options.prefill_budget_ms.value_or(defaults.prefill_budget_ms));
  engine.hang_timeout =
      std::chrono::duration<double>(options.hang_timeout_seconds.value_or(defaults.hang_timeout_seconds));
  engine.max_batched_tokens = options.max_batched_tokens.value_or(engine.max_batched_tokens);
  engine.max_unfinished = options.max_unfinished;
  ASSIGN_OR_RETURN(const DeviceMemory host, cpu::ReadHostMemory());
  engine.max_pixel_bytes = host.free_bytes / 4;
  engine.caches.enabled = options.prefix_caching;
  // There a page takes memory only once it is used, and the prefix cache would come to use them all.
  if (RunsOnCpu(plan) && !options.memory.kv_cache_memory_bytes) {
    constexpr uint64_t kIdleBytes = uint64_t{2} << 30;
    engine.caches.most_idle_pages =
        static_cast<int>(std::min<uint64_t>(kIdleBytes / plan.program().page_bytes(), engine.memory.kv_pages));
  }
  return absl::OkStatus();
}

absl::StatusOr<EngineOptions> ChooseEngineOptions(const PlanFile& plan, const Device& device, const BatchLimits& limits,
                                                  const LoadOptions& options) {
  const fb::TextModel& text = *plan.program().text();
  EngineOptions engine = {.max_sequences = std::min(limits.sequences, options.max_sequences.value_or(limits.sequences)),
                          .vocab_size = text.vocab_size(),
                          .run_ahead = options.run_ahead.value_or(!RunsOnCpu(plan))};
  if (const auto* ids = text.stop_token_ids()) engine.stop_token_ids.assign(ids->begin(), ids->end());
  const MemoryNeeds needs = {.fixed_bytes = plan.FixedBytes(),
                             .page_bytes = plan.program().page_bytes(),
                             .page_tokens = limits.page_tokens,
                             .max_model_len = text.max_model_len(),
                             .explicit_max_model_len = text.explicit_max_model_len(),
                             .max_sequences = engine.max_sequences,
                             .has_tower = text.vision() != nullptr};
  const absl::StatusOr<MemoryBudget> memory = BudgetMemory(needs, device.Memory(), options.memory);
  RETURN_IF_ERROR(InContext(plan.path(), memory.status()));
  engine.memory = *memory;
  RETURN_IF_ERROR(ChooseScheduling(plan, options, engine));
  return engine;
}

void LogChoices(const LoadedModel& model, const LoadOptions& options) {
  const fb::Program& program = model.plan->program();
  const fb::TextModel& text = *program.text();
  const EngineOptions& engine = model.engine->options();
  Log("Loaded ", text.name()->string_view(), " (", text.weight_format()->string_view(),
      program.dummy_weights() ? ", dummy weights" : "", ") on ", model.device->Name(), ": ",
      HumanBytes(model.plan->FixedBytes()), " of weights and buffers, ",
      HumanBytes(engine.memory.kv_pages * program.page_bytes()), " of KV cache for ",
      int64_t{engine.memory.kv_pages} * program.page_tokens(), " tokens");
  const int wanted = options.memory.max_model_len.value_or(text.max_model_len());
  Log("Context: ", engine.memory.context, " tokens",
      engine.memory.context < wanted ? absl::StrCat(", the most that fits of the model's ", wanted) : "",
      "; sequences at once: ", engine.max_sequences);
}

}  // namespace

absl::StatusOr<LoadedModel> LoadModel(const std::filesystem::path& path, const LoadOptions& options) {
  ASSIGN_OR_RETURN(std::unique_ptr<PlanFile> plan, PlanFile::Open(path));
  const fb::TextModel* text = plan->program().text();
  if (text == nullptr) return InContext(plan->path(), NoTextModel());
  // Reading a tokenizer and starting a GPU's driver each take a good part of a second.
  auto loading_prompter = std::async(std::launch::async, [text] { return Prompter::Load(*text); });

  ASSIGN_OR_RETURN(std::unique_ptr<Device> device, OpenDevice(*plan, options.threads));
  absl::StatusOr<StepRunner> runner = StepRunner::Create(plan->program(), *device);
  RETURN_IF_ERROR(InContext(plan->path(), runner.status()));
  ASSIGN_OR_RETURN(EngineOptions engine_options, ChooseEngineOptions(*plan, *device, runner->limits(), options));
  RETURN_IF_ERROR(device->Load(engine_options.memory.kv_pages));
  absl::StatusOr<Prompter> prompter = loading_prompter.get();
  RETURN_IF_ERROR(InContext(plan->path(), prompter.status()));
  RETURN_IF_ERROR(InContext(plan->path(), prompter->LoadVision(plan->program(), engine_options.memory.context)));

  auto engine = std::make_unique<Engine>(*std::move(runner), prompter->tokenizer(), std::move(engine_options));
  LoadedModel model = {std::move(plan), std::move(device), *std::move(prompter), std::move(engine)};
  LogChoices(model, options);
  return model;
}

}  // namespace vlmc
