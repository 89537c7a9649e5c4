#include "runtime/engine/prompter.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "plan/plan_file.h"
#include "plan/ports.h"
#include "support/status.h"

namespace vlmc {
namespace {

SamplingSettings ReadDefaults(const fb::SamplingDefaults* defaults) {
  if (defaults == nullptr) return {};
  return {.temperature = defaults->temperature(),
          .top_p = defaults->top_p(),
          .top_k = defaults->top_k(),
          .min_p = defaults->min_p(),
          .repetition_penalty = defaults->repetition_penalty()};
}

absl::StatusOr<ChatTemplate> ReadTemplate(std::string_view source) {
  if (source.empty()) return absl::NotFoundError("the model has no chat template; send a plain prompt instead");
  absl::StatusOr<ChatTemplate> parsed = ChatTemplate::Parse(source);
  return parsed.ok() ? parsed : InContext("the chat template cannot be used", parsed.status());
}

bool IsTextPart(const Json& part) { return part.at("type") == "text"; }

Json TextPart(std::string_view text) { return {{"type", "text"}, {"text", text}}; }

}  // namespace

int64_t MaxPatchesOf(const fb::Program& program) {
  int64_t most = 0;
  for (const fb::Entry* entry : *program.entries()) {
    if (entry->name()->string_view() != ports::kVision) continue;
    most = std::max(most, LimitOf(*entry, ports::kNumPatches).value_or(0));
  }
  return most;
}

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
  prompter.SetTemplate(flatbuffers::GetString(model.chat_template())).IgnoreError();  // Plain prompts still work.
  prompter.SetSamplingDefaults(ReadDefaults(model.sampling()));
  return prompter;
}

absl::Status Prompter::SetTemplate(std::string source) {
  template_source_ = std::move(source);
  template_ = ReadTemplate(template_source_);
  ProbeTemplate();
  return template_.status();
}

void Prompter::SetSamplingDefaults(SamplingSettings defaults) {
  if (defaults.top_k == 1) {
    defaults.temperature = 0;
    defaults.top_p = 1;
    defaults.top_k = 0;
  }
  sampling_defaults_ = std::move(defaults);
}

absl::Status Prompter::LoadVision(const fb::Program& program, int context) {
  const fb::VisionModel* vision = program.text()->vision();
  has_tower_ = vision != nullptr;
  if (vision == nullptr || tokenizer_ == nullptr) return absl::OkStatus();
  ASSIGN_OR_RETURN(preprocessor_, Preprocessor::Create(*vision, *tokenizer_, MaxPatchesOf(program), context));
  context_ = context;
  ProbeTemplate();
  return absl::OkStatus();
}

void Prompter::ProbeTemplate() {
  if (preprocessor_ == nullptr) return;
  constexpr std::string_view kProbe = "Is this printed?";
  const absl::StatusOr<std::string> text =
      Render({{"messages", Json::array({{{"role", "user"}, {"content", kProbe}}})}});
  template_needs_parts_ = !text.ok() || !absl::StrContains(*text, kProbe);
}

absl::Status Prompter::vision_status() const {
  if (preprocessor_ != nullptr) return absl::OkStatus();
  if (has_tower_) return Invalid("the plan has no tokenizer, so it takes no images or videos");
  return Invalid("this model reads text alone; images and videos need a vision model");
}

absl::Status Prompter::CheckOptions(const VisualOptions& options) const {
  return preprocessor_ == nullptr ? absl::OkStatus() : preprocessor_->sizer().Check(options);
}

absl::StatusOr<std::vector<int32_t>> Prompter::EncodeText(std::string_view text, bool add_special_tokens) const {
  if (tokenizer_ == nullptr) return Invalid("the plan has no tokenizer, so it takes token ids and not text");
  return tokenizer_->Encode(text, add_special_tokens);
}

std::string Prompter::DecodeTokens(std::span<const int32_t> tokens) const {
  if (tokenizer_ == nullptr) return "";
  StreamDecoder decoder(*tokenizer_, /*skip_special_tokens=*/false, /*starts_text=*/true);
  std::string text;
  for (const int32_t token : tokens) text += decoder.Push(token);
  text += decoder.Flush();
  return text;
}

absl::StatusOr<std::string> Prompter::Render(Json variables) const {
  if (!template_.ok()) return Invalid(template_.status().message());
  // Growing would copy the values, and `emplace` would search the keys.
  Json::object_t all;
  all.reserve(template_variables_.size() + variables.size());
  for (const auto& [name, value] : template_variables_.items()) {
    if (!variables.contains(name)) all.emplace_back(name, value);
  }
  for (const auto& [name, value] : variables.items()) all.emplace_back(name, std::move(value));
  absl::StatusOr<std::string> text = template_->Render(Json(std::move(all)), absl::Now());
  if (!text.ok()) return Invalid("the chat template failed: ", text.status().message());
  return text;
}

// As transformers does it: the last message gets a mark, and the prompt is cut there.
absl::StatusOr<std::string> Prompter::RenderUnfinished(Json variables) const {
  constexpr std::string_view kMark = "THE_MESSAGE_GOES_ON_HERE";
  Json& content = variables["messages"].back()["content"];
  if (content.is_array() && !IsTextPart(content.back())) {
    return InvalidField("continue_final_message", "needs the last message to end with text");
  }
  absl::StrAppend((content.is_array() ? content.back()["text"] : content).get_ptr<std::string*>(), kMark, " ");
  ASSIGN_OR_RETURN(std::string text, Render(std::move(variables)));
  const size_t mark = text.rfind(kMark);
  if (mark == std::string::npos) {
    return InvalidField("continue_final_message", "the chat template does not print the last message");
  }
  const bool trims = text[mark + kMark.size()] != ' ';
  text.resize(mark);
  if (trims) absl::StripTrailingAsciiWhitespace(&text);
  return text;
}

// Keys too, since a template may print a whole object.
void Prompter::Protect(Json& value) const {
  if (value.is_string()) value = preprocessor_->Protect(value.get_ref<const std::string&>());
  if (value.is_array()) {
    for (Json& item : value) Protect(item);
  }
  if (!value.is_object()) return;
  Json::object_t members;
  members.reserve(value.size());
  for (const auto& [name, member] : value.items()) {
    Protect(member);
    members.emplace_back(preprocessor_->Protect(name), std::move(member));
  }
  value = std::move(members);
}

void Prompter::AdaptContent(Json& content) const {
  if (content.is_array() && std::ranges::all_of(content, IsTextPart)) {
    content = absl::StrJoin(content, "\n", [](std::string* out, const Json& part) {
      *out += part.at("text").get_ref<const std::string&>();
    });
  }
  if (content.is_string() && template_needs_parts_) {
    content = Json::array({TextPart(content.get_ref<const std::string&>())});
  }
  if (!content.is_array() || preprocessor_->VideoPartText().empty()) return;
  for (Json& part : content) {
    if (part.at("type") == "video") part = TextPart(preprocessor_->VideoPartText());
  }
}

absl::StatusOr<Prompt> Prompter::EncodeChat(Json variables, std::vector<Media> media, StageTimes& times,
                                            const std::atomic<bool>* cancel) const {
  if (!media.empty()) RETURN_IF_ERROR(InField(media.front().name, vision_status()));
  if (preprocessor_ != nullptr) Protect(variables);
  for (Json& message : variables["messages"]) AdaptContent(message["content"]);
  const bool continues = !variables["messages"].empty() && variables.value("continue_final_message", Json()) == true;
  ASSIGN_OR_RETURN(const std::string text,
                   continues ? RenderUnfinished(std::move(variables)) : Render(std::move(variables)));
  times.End("template");
  return EncodeRendered(text, std::move(media), times, cancel);
}

absl::StatusOr<Prompt> Prompter::EncodeRendered(std::string_view text, std::vector<Media> media, StageTimes& times,
                                                const std::atomic<bool>* cancel) const {
  constexpr bool kAddSpecialTokens = false;  // Templates write the opening token themselves.
  Prompt prompt;
  if (media.empty()) {
    if (preprocessor_ == nullptr) {
      ASSIGN_OR_RETURN(prompt.tokens, EncodeText(text, kAddSpecialTokens));
    } else {
      ASSIGN_OR_RETURN(ExpandedPrompt expanded, preprocessor_->Expand(text, {}, kAddSpecialTokens));
      prompt.tokens = std::move(expanded.tokens);
    }
    times.End("tokenize");
    return prompt;
  }
  RETURN_IF_ERROR(InField(media.front().name, vision_status()));
  ASSIGN_OR_RETURN(std::vector<Visual> visuals, DecodeMedia(preprocessor_->sizer(), media, context_, times, cancel));
  media.clear();
  for (const Visual& visual : visuals) {
    prompt.media.push_back({.size = visual.size, .frames = visual.video ? static_cast<int>(visual.frames.size()) : 0});
  }
  ASSIGN_OR_RETURN(ExpandedPrompt expanded, preprocessor_->Expand(text, std::move(visuals), kAddSpecialTokens));
  prompt.tokens = std::move(expanded.tokens);
  prompt.visuals = std::make_shared<const VisualPrompt>(std::move(expanded.visual));
  times.End("patches");
  return prompt;
}

}  // namespace vlmc
