#include "runtime/server/served_model.h"

#include <filesystem>
#include <system_error>
#include <utility>

#include "runtime/server/generation_fields.h"
#include "runtime/tokenizer/utf8.h"
#include "support/file.h"
#include "support/log.h"

namespace vlmc {
namespace {

absl::StatusOr<Json> ParseObject(std::string_view text) {
  if (text.empty()) return Json::object();
  ASSIGN_OR_RETURN(Json object, ParseJson(text, kBodyLimits));
  if (!object.is_object()) return Mismatch("a JSON object", object);
  return object;
}

absl::Status ReadMediaLimits(std::string_view text, MediaLimits& limits) {
  ASSIGN_OR_RETURN(Json object, ParseObject(text));
  FieldReader fields(std::move(object));
  for (const auto& [name, limit] : {std::pair("image", &limits.images), std::pair("video", &limits.videos)}) {
    Json value = fields.Take(name);
    // vLLM's longer form adds sizes, for planning its memory.
    if (value.is_object()) value = value.value("count", Json());
    if (value.is_null()) continue;
    RETURN_IF_ERROR(InContext(name, ReadValue(value, *limit)));
    if (*limit < 0) return InContext(name, Mismatch("at least 0", value));
  }
  fields.Take("audio");  // There is never any.
  return fields.Finish();
}

// As in vLLM, the flag is a file or else the template itself.
absl::Status ApplyTemplate(const std::string& flag, Prompter& prompter) {
  if (flag.empty()) return absl::OkStatus();
  std::string source = flag;
  if (std::error_code ignored; std::filesystem::exists(flag, ignored) || !flag.contains('{')) {
    ASSIGN_OR_RETURN(source, ReadFile(flag));
  }
  if (source.empty()) return Invalid("the file is empty");
  if (tokenization::ScanUtf8(source).broken != 0) return Invalid("the template is not UTF-8");
  return prompter.SetTemplate(std::move(source));
}

absl::Status ApplyTemplateVariables(std::string_view text, Prompter& prompter) {
  ASSIGN_OR_RETURN(const Json variables, ParseObject(text));
  prompter.AddTemplateVariables(variables);
  return absl::OkStatus();
}

absl::Status ApplyGenerationConfig(FieldReader& fields, Prompter& prompter, ServedModel& model) {
  Request request = {.prompt = {0}, .sampling = prompter.sampling_defaults()};
  RETURN_IF_ERROR(ReadSamplingDefaults(fields, request.sampling));
  fields.Read("max_new_tokens", model.max_output_tokens);
  RETURN_IF_ERROR(fields.status());
  if (model.max_output_tokens.value_or(1) < 1) return Invalid("max_new_tokens: must be at least 1");
  RETURN_IF_ERROR(CheckRequest(request, model.engine->options().vocab_size, /*context=*/2));
  prompter.SetSamplingDefaults(std::move(request.sampling));
  return absl::OkStatus();
}

// The file's other keys, such as its token ids, are for the compiler.
absl::Status ApplyConfigFile(const std::string& flag, Prompter& prompter, ServedModel& model) {
  if (flag == "auto") return absl::OkStatus();
  prompter.SetSamplingDefaults({});
  if (flag == "vllm") return absl::OkStatus();
  std::filesystem::path path = flag;
  if (std::error_code ignored; std::filesystem::is_directory(path, ignored)) path /= "generation_config.json";
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
  ASSIGN_OR_RETURN(Json object, ParseObject(text));
  FieldReader fields(std::move(object));
  return ApplyGenerationConfig(fields, prompter, model);
}

absl::Status ApplyOverrides(std::string_view text, Prompter& prompter, ServedModel& model) {
  ASSIGN_OR_RETURN(Json object, ParseObject(text));
  FieldReader fields(std::move(object));
  RETURN_IF_ERROR(ApplyGenerationConfig(fields, prompter, model));
  return fields.Finish();
}

void LogDefaults(const ServedModel& model) {
  const SamplingSettings& sampling = model.prompter->sampling_defaults();
  std::string line =
      absl::StrCat("temperature ", sampling.temperature, ", top_p ", sampling.top_p, ", top_k ", sampling.top_k,
                   ", min_p ", sampling.min_p, ", repetition_penalty ", sampling.repetition_penalty);
  const auto add_if_set = [&](std::string_view name, auto value) {
    if (value != 0) absl::StrAppend(&line, ", ", name, " ", value);
  };
  add_if_set("presence_penalty", sampling.presence_penalty);
  add_if_set("frequency_penalty", sampling.frequency_penalty);
  add_if_set("no_repeat_ngram_size", sampling.no_repeat_ngram.size);
  add_if_set("repetition_detection up to", sampling.repetition_detection.max_pattern_size);
  add_if_set("max_tokens at most", model.max_output_tokens.value_or(0));
  Log("Sampling defaults: ", line);
  if (const absl::Status& chat = model.prompter->chat_status(); !chat.ok()) Log("Chat is off: ", chat.message());
}

}  // namespace

absl::StatusOr<ServedModel> MakeServedModel(LoadedModel& model, const ApiOptions& options) {
  ApiOptions named = options;
  if (named.served_model_names.empty()) named.served_model_names = {model.plan->program().text()->name()->str()};
  return MakeServedModel(model.prompter, *model.engine, named);
}

absl::StatusOr<ServedModel> MakeServedModel(Prompter& prompter, Engine& engine, const ApiOptions& options) {
  ServedModel model = {.names = options.served_model_names,
                       .prompter = &prompter,
                       .engine = &engine,
                       .media_policy = options.media_policy,
                       .visual_options = options.visual_options};
  RETURN_IF_ERROR(InContext("--mm-processor-kwargs", prompter.CheckOptions(options.visual_options)));
  RETURN_IF_ERROR(InContext("--limit-mm-per-prompt", ReadMediaLimits(options.limit_mm_per_prompt, model.media_limits)));
  RETURN_IF_ERROR(InContext("--default-chat-template-kwargs",
                            ApplyTemplateVariables(options.default_chat_template_kwargs, prompter)));
  RETURN_IF_ERROR(InContext("--chat-template", ApplyTemplate(options.chat_template, prompter)));
  RETURN_IF_ERROR(InContext("--generation-config", ApplyConfigFile(options.generation_config, prompter, model)));
  RETURN_IF_ERROR(
      InContext("--override-generation-config", ApplyOverrides(options.override_generation_config, prompter, model)));
  if (options.max_output_tokens)
    model.max_output_tokens = WithinCap(*options.max_output_tokens, model.max_output_tokens);
  ASSIGN_OR_RETURN(model.syntax,
                   DetectReplySyntax(prompter.template_source(), options.tool_call_parser, options.reasoning_parser));
  if (const Tokenizer* tokenizer = prompter.tokenizer()) {
    model.grammars = std::make_shared<const GrammarCompiler>(*tokenizer, engine.options().vocab_size,
                                                             engine.options().stop_token_ids);
  }
  LogDefaults(model);
  return model;
}

}  // namespace vlmc
