#pragma once

#include <filesystem>

#include "absl/status/status.h"
#include "compiler/checkpoint/config.h"
#include "plan/program_generated.h"

namespace vlmc::models {

// Fills in and checks the tokenizer, the chat template and its variables, the stop tokens and the sampling defaults.
// `text.vocab_size` and `text.vision` must be set.
absl::Status ReadTextSettings(const std::filesystem::path& folder, const checkpoint::Config& config,
                              bool needs_tokenizer, fb::TextModelT& text);

}  // namespace vlmc::models
