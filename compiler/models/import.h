#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "compiler/checkpoint/quantization.h"
#include "compiler/imported_model.h"
#include "mlir/IR/MLIRContext.h"

namespace vlmc {

struct ImportOptions {
  std::string name;                                     // The name that the model is served under.
  std::optional<int64_t> max_model_len;                 // By default the model's own.
  int64_t max_sequences = 256;                          // In one job.
  int64_t max_batched_tokens = 2048;                    // In one job.
  std::optional<int64_t> max_pixels;                    // Of one image. By default the checkpoint's limit.
  bool allow_long_context = false;                      // Lets `max_model_len` pass the model's own.
  std::optional<std::filesystem::path> adapter;         // The folder of a LoRA.
  std::optional<checkpoint::GroupScheme> quantization;  // Rounds float weights.
  std::optional<bool> fp8_cache;                        // By default as the checkpoint declares.
  bool dummy_weights = false;                           // Makes the weights up, and needs only config.json.
};

// Turns a Hugging Face checkpoint into `vlm` ops, loading the dialects that it needs. Every tensor, the tokenizer and
// the chat template are checked here, so that nothing later fails on the checkpoint's account.
absl::StatusOr<ImportedModel> ImportCheckpoint(const std::filesystem::path& folder, const ImportOptions& options,
                                               mlir::MLIRContext& context);

}  // namespace vlmc
