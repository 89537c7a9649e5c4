#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"
#include "runtime/server/api_call.h"
#include "runtime/server/chat_messages.h"
#include "runtime/server/generation_fields.h"
#include "runtime/server/json_body.h"
#include "runtime/server/media_parts.h"
#include "runtime/server/structured_options.h"
#include "runtime/server/tool_messages.h"

namespace vlmc {
namespace {

absl::Status CheckMediaCounts(std::span<const MediaLink> links, const MediaLimits& limits) {
  int images = 0;
  int videos = 0;
  for (const MediaLink& link : links) {
    const bool is_image = link.media.kind == Media::Kind::kImage;
    const std::optional<int> limit = is_image ? limits.images : limits.videos;
    const int count = is_image ? ++images : ++videos;
    if (!limit || count <= *limit) continue;
    return InvalidField(link.media.name, "this server takes at most ", *limit, is_image ? " image" : " video",
                        *limit == 1 ? "" : "s", " in a prompt (--limit-mm-per-prompt)");
  }
  return absl::OkStatus();
}

class CallReader {
 public:
  CallReader(Endpoint endpoint, Json body, const ServedModel& model)
      : model_(model),
        fields_(std::move(body)),
        call_{.format = {.endpoint = endpoint}, .shared = {.sampling = model.prompter->sampling_defaults()}} {}

  absl::StatusOr<CallDraft> Read() && {
    RETURN_IF_ERROR(ReadModelName(fields_, model_));
    const Endpoint endpoint = call_.format.endpoint;
    if (endpoint == Endpoint::kTokenize) {
      RETURN_IF_ERROR(ReadTokenize());
    } else {
      RETURN_IF_ERROR(ReadCommonFields());
      RETURN_IF_ERROR(endpoint == Endpoint::kChat ? ReadChat() : ReadCompletion());
    }
    return std::move(call_);
  }

 private:
  absl::Status ReadCommonFields() {
    ReplyFormat& format = call_.format;
    RETURN_IF_ERROR(ReadGenerationFields(fields_, call_.shared));
    ASSIGN_OR_RETURN(call_.grammar, ReadStructuredOptions(fields_));
    std::optional<int> max_completion_tokens;
    fields_.Read("max_tokens", call_.shared.max_tokens);
    fields_.Read("max_completion_tokens", max_completion_tokens);
    fields_.Read("n", format.n);
    fields_.Read("prompt_logprobs", format.prompt_logprobs);
    fields_.Read("return_token_ids", format.token_ids);
    fields_.Read("return_tokens_as_token_ids", format.tokens_as_ids);
    fields_.Read("stream", format.stream);
    RETURN_IF_ERROR(fields_.status());

    if (max_completion_tokens) {
      call_.shared.max_tokens = max_completion_tokens;
      call_.client_names["max_tokens"] = "max_completion_tokens";
    }
    if (format.n < 1 || format.n > kMaxChoices) {
      return InvalidField("n", "must be from 1 to ", kMaxChoices, ", not ", format.n);
    }
    if (format.prompt_logprobs && format.stream) return InvalidField("prompt_logprobs", "needs `stream` to be false");
    call_.shared.prompt_logprobs = format.prompt_logprobs;
    return fields_.ReadObject("stream_options", [&](FieldReader& members) {
      members.Read("include_usage", format.include_usage);
      members.Read("continuous_usage_stats", format.continuous_usage);
      members.Take("include_obfuscation");
      return format.stream ? absl::OkStatus() : Invalid("needs `stream` to be true");
    });
  }

  // Unknown fields are refused before the costly ones are looked at.
  absl::Status FinishFields() {
    RETURN_IF_ERROR(RefuseUnsupportedFields(fields_));
    return fields_.Finish();
  }

  absl::Status ReadChat() {
    call_.client_names["prompt"] = "messages";
    call_.shared.starts_text = true;
    bool logprobs = false;
    int top_logprobs = 0;
    fields_.Read("logprobs", logprobs);
    fields_.Read("top_logprobs", top_logprobs);
    fields_.Read("include_reasoning", call_.format.include_reasoning);
    RETURN_IF_ERROR(fields_.status());
    if (top_logprobs != 0 && !logprobs) return InvalidField("top_logprobs", "needs `logprobs` to be true");
    if (logprobs) call_.shared.sampling.top_logprobs = call_.format.logprobs = top_logprobs;
    RETURN_IF_ERROR(ReadConversation(fields_.Take("messages")));
    if (call_.chat->continues_reply) call_.shared.starts_text = false;
    return absl::OkStatus();
  }

  absl::Status ReadConversation(Json messages) {
    ChatDraft& chat = call_.chat.emplace();
    ASSIGN_OR_RETURN(chat.tools, ReadToolOptions(fields_, model_.syntax));
    RETURN_IF_ERROR(ReadTemplateVariables(chat));
    Json kwargs = fields_.Take("mm_processor_kwargs");
    RETURN_IF_ERROR(FinishFields());

    const absl::StatusOr<VisualOptions> options = ReadProcessorKwargs(std::move(kwargs), model_.visual_options);
    RETURN_IF_ERROR(
        InField("mm_processor_kwargs", options.ok() ? model_.prompter->CheckOptions(*options) : options.status()));
    ASSIGN_OR_RETURN(Conversation conversation, ReadMessages(std::move(messages), *options));
    RETURN_IF_ERROR(AdaptToolMessages(conversation.messages, model_.syntax));
    chat.variables["messages"] = std::move(conversation.messages);
    call_.links = std::move(conversation.links);
    if (call_.links.empty()) return absl::OkStatus();
    RETURN_IF_ERROR(InField(call_.links.front().media.name, model_.prompter->vision_status()));
    return CheckMediaCounts(call_.links, model_.media_limits);
  }

  absl::Status ReadTemplateVariables(ChatDraft& chat) {
    Json& variables = chat.variables = fields_.Take("chat_template_kwargs");
    if (variables.is_null()) variables = Json::object();
    if (!variables.is_object()) return InField("chat_template_kwargs", Mismatch("an object", variables));
    for (const char* name : {"messages", "continue_final_message"}) {
      if (variables.contains(name)) return InvalidField("chat_template_kwargs", "cannot set `", name, "`");
    }
    std::optional<bool> add_generation_prompt;
    std::optional<std::string> reasoning_effort;
    fields_.Read("add_generation_prompt", add_generation_prompt);
    fields_.Read("continue_final_message", chat.continues_reply);
    fields_.Read("reasoning_effort", reasoning_effort);
    if (chat.continues_reply) {
      if (add_generation_prompt == true) {
        return InvalidField("continue_final_message", "needs `add_generation_prompt` to be false");
      }
      add_generation_prompt = false;
      variables["continue_final_message"] = true;
    }
    if (add_generation_prompt) variables["add_generation_prompt"] = *add_generation_prompt;
    if (reasoning_effort) {
      variables["reasoning_effort"] = *reasoning_effort;
      variables.emplace("enable_thinking", *reasoning_effort != "none");
    }
    if (Json documents = fields_.Take("documents"); !documents.is_null()) {
      if (!documents.is_array()) return InField("documents", Mismatch("an array", documents));
      variables["documents"] = std::move(documents);
    }
    if (!chat.tools.tools.is_null()) variables["tools"] = chat.tools.tools;
    return absl::OkStatus();
  }

  absl::Status ReadCompletion() {
    ReplyFormat& format = call_.format;
    Request& request = call_.shared;
    call_.client_names["top_logprobs"] = "logprobs";
    bool add_special_tokens = true;
    fields_.Read("logprobs", format.logprobs);
    fields_.Read("echo", format.echo);
    fields_.Read("add_special_tokens", add_special_tokens);
    Json given = fields_.Take("prompt");
    RETURN_IF_ERROR(FinishFields());

    request.sampling.top_logprobs = format.logprobs;
    if (format.echo && format.logprobs > request.prompt_logprobs) {
      request.prompt_logprobs = format.logprobs;
      call_.client_names["prompt_logprobs"] = "logprobs";
    }
    format.prompt_only = format.echo && request.max_tokens == 0;
    if (format.prompt_only) request.max_tokens = 1;

    if (!given.is_array() || given.empty() || given.front().is_number()) {
      Json alone = std::exchange(given, Json::array());
      given.push_back(std::move(alone));
    }
    if (given.size() * format.n > kMaxChoices) {
      return InvalidField("prompt", given.size(), " prompts with n = ", format.n, " make over ", kMaxChoices,
                          " choices");
    }
    for (const Json& item : given) {
      RETURN_IF_ERROR(ReadPrompt(item, add_special_tokens));
      EchoedPrompt& prompt = call_.prompts.back();
      // FinishCall refuses this one, so no more work is spent on any.
      if (std::ssize(prompt.tokens) >= model_.engine->options().memory.context) break;
      if (format.echo) {
        prompt.text = item.is_string() ? item.get<std::string>() : model_.prompter->DecodeTokens(prompt.tokens);
      }
    }
    return absl::OkStatus();
  }

  absl::Status ReadTokenize() {
    fields_.Read("return_token_strs", call_.format.token_strings);
    if (Json messages = fields_.Take("messages"); !messages.is_null()) return ReadConversation(std::move(messages));
    bool add_special_tokens = true;
    fields_.Read("add_special_tokens", add_special_tokens);
    const Json prompt = fields_.Take("prompt");
    RETURN_IF_ERROR(FinishFields());
    if (!prompt.is_string()) return InField("prompt", Mismatch("text, unless there are `messages`", prompt));
    return ReadPrompt(prompt, add_special_tokens);
  }

  absl::Status ReadPrompt(const Json& item, bool add_special_tokens) {
    std::vector<int32_t>& tokens = call_.prompts.emplace_back().tokens;
    if (item.is_array()) return InField("prompt", ReadValue(item, tokens));
    if (!item.is_string()) return InField("prompt", Mismatch("text, token ids, or a list of either", item));
    absl::StatusOr<std::vector<int32_t>> encoded =
        model_.prompter->EncodeText(item.get_ref<const std::string&>(), add_special_tokens);
    if (!encoded.ok()) return InvalidField("prompt", encoded.status().message());
    tokens = *std::move(encoded);
    return absl::OkStatus();
  }

  const ServedModel& model_;
  FieldReader fields_;
  CallDraft call_;
};

}  // namespace

absl::Status ReadModelName(FieldReader& fields, const ServedModel& model) {
  std::string name;
  fields.Read("model", name);
  if (name.empty() || std::ranges::contains(model.names, name)) return absl::OkStatus();
  return InField("model", absl::NotFoundError(absl::StrCat("this server has ", absl::StrJoin(model.names, ", "),
                                                           " and not ", Excerpt(name))));
}

absl::StatusOr<CallDraft> ReadCall(Endpoint endpoint, std::string_view body, const ServedModel& model) {
  ASSIGN_OR_RETURN(Json fields, ParseBody(body));
  return ReadParsedCall(endpoint, std::move(fields), model);
}

absl::StatusOr<CallDraft> ReadParsedCall(Endpoint endpoint, Json body, const ServedModel& model) {
  if (!body.is_object()) return InContext("the body", Mismatch("an object", body));
  return CallReader(endpoint, std::move(body), model).Read();
}

}  // namespace vlmc
