#include "compiler/models/import.h"

#include <algorithm>

#include "compiler/checkpoint/checkpoint.h"
#include "compiler/checkpoint/files.h"
#include "compiler/checkpoint/safetensors.h"
#include "compiler/models/families.h"
#include "compiler/models/preprocessing.h"
#include "compiler/models/text_graph.h"
#include "compiler/models/text_settings.h"
#include "compiler/models/tower_graph.h"
#include "support/status.h"

namespace vlmc {
namespace {

namespace fs = std::filesystem;
using checkpoint::Config;

// With kMaxPositions, these keep every page index within an i32.
constexpr int64_t kMaxSequences = 4096;
constexpr int64_t kMaxBatchedTokens = 65536;

absl::StatusOr<Config> LoadConfig(const fs::path& folder) {
  std::error_code ignored;
  if (!fs::is_directory(folder, ignored)) {
    return Invalid(folder.string(), ": is not a folder; name the one that holds config.json and the safetensors files");
  }
  if (checkpoint::IsPresent(folder / "adapter_config.json") && !checkpoint::HasShards(folder)) {
    return Invalid(folder.string(), ": holds an adapter (adapter_config.json), not a whole model; compile its base ",
                   "model, and name this folder with --lora");
  }
  if (!checkpoint::IsPresent(folder / "config.json")) {
    return Invalid(folder.string(), ": has no config.json; name a checkpoint as transformers saves it ",
                   "(GGUF files are not read)");
  }
  return Config::Load(folder / "config.json");
}

absl::Status CheckFlag(std::string_view flag, int64_t value, int64_t most, std::string_view reason = "") {
  if (1 <= value && value <= most) return absl::OkStatus();
  return Invalid(flag, " is ", value, ", but it must be from 1 to ", most, reason);
}

absl::StatusOr<models::JobLimits> LimitsOf(const ImportOptions& options, const models::Decoder& decoder) {
  const int64_t length = options.max_model_len.value_or(decoder.max_positions);
  RETURN_IF_ERROR(options.allow_long_context
                      ? CheckFlag("--max-model-len", length, models::kMaxPositions)
                      : CheckFlag("--max-model-len", length, decoder.max_positions,
                                  ", the model's max_position_embeddings; --allow-long-max-model-len lifts that"));
  RETURN_IF_ERROR(CheckFlag("--max-num-seqs", options.max_sequences, kMaxSequences));
  RETURN_IF_ERROR(CheckFlag("--max-num-batched-tokens", options.max_batched_tokens, kMaxBatchedTokens));
  // Each sequence of a job has a token in it.
  return models::JobLimits{.sequences = std::min(options.max_sequences, options.max_batched_tokens),
                           .tokens = options.max_batched_tokens,
                           .context_length = length};
}

absl::StatusOr<std::unique_ptr<checkpoint::Checkpoint>> OpenWeights(const fs::path& folder, const Config& config,
                                                                    const ImportOptions& options) {
  ASSIGN_OR_RETURN(auto source, options.dummy_weights ? checkpoint::OpenDummy(folder, config)
                                                      : checkpoint::OpenStored(folder, config));
  if (options.adapter) {
    ASSIGN_OR_RETURN(source, checkpoint::ApplyAdapter(std::move(source), *options.adapter));
  }
  if (!options.quantization) return source;
  return checkpoint::RoundWeights(std::move(source), *options.quantization);
}

// Nothing for a text model. Makes room in `limits` for the tower's results.
absl::StatusOr<std::optional<models::Tower>> TowerOf(const fs::path& folder, const models::Family& family,
                                                     const Config& config, const models::Decoder& decoder,
                                                     const ImportOptions& options, models::JobLimits& limits) {
  if (family.read_tower == nullptr) {
    if (options.max_pixels) return Invalid("--max-pixels is for vision models, but this is a ", family.architecture);
    return std::nullopt;
  }
  ASSIGN_OR_RETURN(models::Tower tower, family.read_tower(config, decoder));
  RETURN_IF_ERROR(models::ReadPreprocessing(folder, options.max_pixels, tower));
  limits.visual_pools = 1 + std::ssize(tower.taps);
  limits.pool_rows = tower.job_tokens + limits.tokens;
  tower.settings.results = static_cast<int32_t>(limits.visual_pools);
  tower.settings.pool_rows = static_cast<int32_t>(limits.pool_rows);
  return tower;
}

}  // namespace

absl::StatusOr<ImportedModel> ImportCheckpoint(const fs::path& folder, const ImportOptions& options,
                                               mlir::MLIRContext& context) {
  ASSIGN_OR_RETURN(const Config top, LoadConfig(folder));
  ASSIGN_OR_RETURN(const models::Family family, models::FindFamily(top));
  ASSIGN_OR_RETURN(const Config text_config, top.Section("text_config"));
  const Config config = text_config.Over(top);
  ASSIGN_OR_RETURN(models::Decoder decoder, family.read(config));
  // Versions of transformers disagree on the level that holds this flag, so either counts.
  ASSIGN_OR_RETURN(const bool tied_at_top, top.Flag("tie_word_embeddings", false));
  decoder.tied_head |= tied_at_top;
  ASSIGN_OR_RETURN(models::JobLimits limits, LimitsOf(options, decoder));
  ASSIGN_OR_RETURN(const auto tower, TowerOf(folder, family, config, decoder, options, limits));

  ASSIGN_OR_RETURN(const auto source, OpenWeights(folder, config, options));
  decoder.fp8_cache = options.fp8_cache.value_or(source->DeclaresFp8Cache());
  auto weights = std::make_unique<checkpoint::WeightTable>();
  ASSIGN_OR_RETURN(auto module, models::BuildTextGraph(decoder, limits, *source, *weights, context));
  if (tower) RETURN_IF_ERROR(models::AddTowerGraph(*tower, *source, *weights, *module));
  RETURN_IF_ERROR(source->CheckAllUsed());

  auto text = std::make_unique<fb::TextModelT>();
  text->name = options.name;
  text->architecture = family.architecture;
  text->weight_format = source->Describe();
  text->vocab_size = static_cast<int32_t>(decoder.vocab_size);
  text->max_model_len = static_cast<int32_t>(limits.context_length);
  text->explicit_max_model_len = options.max_model_len.has_value();
  if (tower) text->vision = std::make_unique<fb::VisionModelT>(tower->settings);
  RETURN_IF_ERROR(models::ReadTextSettings(folder, config, /*needs_tokenizer=*/!options.dummy_weights, *text));
  return ImportedModel{std::move(module), std::move(weights), std::move(text), options.dummy_weights};
}

}  // namespace vlmc
