#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/engine/loaded_model.h"
#include "runtime/grammar/grammar_compiler.h"
#include "runtime/sources/media_source.h"
#include "runtime/tool_calls/reply_syntax.h"
#include "runtime/vision/visual.h"

namespace vlmc {

// Server-wide settings that affect requests. Each has the name of its flag, and a string is that flag's text as given.
struct ApiOptions {
  std::vector<std::string> served_model_names;  // By default, the plan's name.
  MediaPolicy media_policy;
  VisualOptions visual_options;              // --mm-processor-kwargs
  std::optional<int> max_output_tokens;      // Positive. No reply is longer, whatever its request asks for.
  std::string limit_mm_per_prompt;           // JSON: {"image": 4, "video": 0}.
  std::string generation_config = "auto";    // The checkpoint's defaults; "vllm" for none; or a file or its folder.
  std::string override_generation_config;    // JSON: {"temperature": 0.5, "max_new_tokens": 4096}.
  std::string chat_template;                 // A file, or the template itself.
  std::string default_chat_template_kwargs;  // JSON: {"enable_thinking": false}.
  std::string tool_call_parser = "auto";     // By default both follow from the chat template.
  std::string reasoning_parser = "auto";
};

// Of one prompt.
struct MediaLimits {
  std::optional<int> images;
  std::optional<int> videos;
};

// All that requests need of a model. Threads may share it.
struct ServedModel {
  std::vector<std::string> names;  // Responses give the first.
  const Prompter* prompter;
  Engine* engine;
  MediaPolicy media_policy;
  VisualOptions visual_options;  // For requests to start from.
  MediaLimits media_limits;
  std::optional<int> max_output_tokens;
  ReplySyntax syntax;
  std::shared_ptr<const GrammarCompiler> grammars;  // Null without a tokenizer.
};

inline int WithinCap(int tokens, std::optional<int> cap) { return std::min(tokens, cap.value_or(tokens)); }

// Gives the prompter its final template and sampling defaults, and logs them. Errors name the flag.
absl::StatusOr<ServedModel> MakeServedModel(LoadedModel& model, const ApiOptions& options);
// The same, where `options` has at least one name.
absl::StatusOr<ServedModel> MakeServedModel(Prompter& prompter, Engine& engine, const ApiOptions& options);

}  // namespace vlmc
