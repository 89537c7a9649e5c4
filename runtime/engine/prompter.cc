#include "runtime/engine/prompter.h"

#include "absl/time/clock.h"
#include "support/status.h"

namespace vlmc {
namespace {

SamplingSettings ReadDefaults(const fb::SamplingDefaults* defaults) {
  if (defaults == nullptr) return {};
  // A top_k of 1, often with a tiny top_p, is how some checkpoints spell greedy. Kept as filters, they would cancel a
  // request's temperature.
  if (defaults->top_k() == 1) return {.temperature = 0, .repetition_penalty = defaults->repetition_penalty()};
  return {.temperature = defaults->temperature(),
          .top_p = defaults->top_p(),
          .top_k = defaults->top_k(),
          .min_p = defaults->min_p(),
          .repetition_penalty = defaults->repetition_penalty()};
}

absl::StatusOr<ChatTemplate> ReadTemplate(std::string_view source) {
  if (source.empty()) return absl::NotFoundError("the model has no chat template; send a plain prompt instead");
  absl::StatusOr<ChatTemplate> parsed = ChatTemplate::Parse(source);
  return parsed.ok() ? parsed : InContext("the model's chat template cannot be used", parsed.status());
}

}  // namespace

absl::StatusOr<Prompter> Prompter::Load(const fb::TextModel& model) {
  Prompter prompter;
  if (const std::string_view json = flatbuffers::GetStringView(model.tokenizer_json()); !json.empty()) {
    auto tokenizer = Tokenizer::FromJson(json);
    RETURN_IF_ERROR(InContext("the tokenizer", tokenizer.status()));
    prompter.tokenizer_ = *std::move(tokenizer);
  }
  if (const std::string_view json = flatbuffers::GetStringView(model.template_variables_json()); !json.empty()) {
    ASSIGN_OR_RETURN(prompter.template_variables_, ParseJson(json));
    if (!prompter.template_variables_.is_object()) return Invalid("the template's variables are not an object");
  }
  prompter.template_variables_["add_generation_prompt"] = true;
  prompter.template_ = ReadTemplate(flatbuffers::GetStringView(model.chat_template()));
  prompter.sampling_defaults_ = ReadDefaults(model.sampling());
  return prompter;
}

absl::StatusOr<std::vector<int32_t>> Prompter::EncodeText(std::string_view text, bool add_special_tokens) const {
  if (tokenizer_ == nullptr) return Invalid("the plan has no tokenizer, so it takes token ids and not text");
  return tokenizer_->Encode(text, add_special_tokens);
}

absl::StatusOr<std::vector<int32_t>> Prompter::EncodeChat(const Json& variables) const {
  if (!template_.ok()) return Invalid(template_.status().message());
  Json all = template_variables_;
  all.update(variables);
  const absl::StatusOr<std::string> text = template_->Render(all, absl::Now());
  if (!text.ok()) return Invalid("the chat template failed: ", text.status().message());
  // Templates write the opening token themselves.
  return EncodeText(*text, /*add_special_tokens=*/false);
}

}  // namespace vlmc
