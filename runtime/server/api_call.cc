#include "runtime/server/api_call.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "runtime/server/chat_messages.h"
#include "runtime/server/json_body.h"
#include "runtime/server/media_parts.h"

namespace vlmc {
namespace {

constexpr int kDefaultCompletionTokens = 16;

// Fields that cannot change a result here.
constexpr std::array kIgnoredFields = {"user",       "metadata",          "store",
                                       "request_id", "service_tier",      "priority",
                                       "cache_salt", "prompt_cache_key",  "prompt_cache_retention",
                                       "prediction", "safety_identifier", "parallel_tool_calls"};

// Fields that are not supported, with the values that ask for nothing. Clients often send those.
constexpr std::string_view kNeutralValues = R"({
  "tools": [[]], "functions": [[]], "tool_choice": ["none", "auto"], "function_call": ["none", "auto"],
  "response_format": [{"type": "text"}], "modalities": [["text"]], "echo": [false], "suffix": [""], "best_of": [1],
  "min_tokens": [0], "bad_words": [[]], "use_beam_search": [false], "length_penalty": [1],
  "include_stop_str_in_output": [false], "spaces_between_special_tokens": [true], "continue_final_message": [false]
})";

absl::Status RefuseUnsupported(FieldReader& fields) {
  for (const char* name : kIgnoredFields) fields.Take(name);
  static const Json neutral_values = *ParseJson(kNeutralValues);
  for (const auto& [name, neutral] : neutral_values.items()) {
    const Json value = fields.Take(name);
    if (!value.is_null() && std::ranges::find(neutral, value) == neutral.end()) {
      return InvalidField(name, "this server supports only ", neutral.front().dump(), " here; leave the field out");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckModelName(FieldReader& fields, const std::vector<std::string>& names) {
  std::string name = names.front();
  fields.Read("model", name);
  if (std::ranges::find(names, name) != names.end()) return absl::OkStatus();
  return InField("model", absl::NotFoundError(absl::StrCat("this server has ", absl::StrJoin(names, ", "), " and not ",
                                                           Excerpt(name))));
}

absl::Status ReadStreamOptions(Json options, ReplyFormat& format) {
  if (options.is_null()) return absl::OkStatus();
  if (!options.is_object()) return Mismatch("an object", options);
  if (!format.stream) return Invalid("needs `stream` to be true");
  FieldReader fields(std::move(options));
  fields.Read("include_usage", format.include_usage);
  fields.Read("continuous_usage_stats", format.continuous_usage);
  fields.Take("include_obfuscation");
  return fields.Finish();
}

absl::Status ReadLogitBias(const Json& biases, std::vector<TokenBias>& out) {
  if (biases.is_null()) return absl::OkStatus();
  if (!biases.is_object()) return Mismatch("an object", biases);
  for (const auto& [key, bias] : biases.items()) {
    TokenBias& entry = out.emplace_back();
    if (!absl::SimpleAtoi(key, &entry.token)) return Mismatch("keyed by token ids", key);
    RETURN_IF_ERROR(ReadValue(bias, entry.bias));
  }
  return absl::OkStatus();
}

absl::Status ReadStop(const Json& stop, std::vector<std::string>& out) {
  if (stop.is_null()) return absl::OkStatus();
  return stop.is_string() ? ReadValue(stop, out.emplace_back()) : ReadValue(stop, out);
}

class CallReader {
 public:
  CallReader(Endpoint endpoint, Json body, const ServedModel& model)
      : model_(model),
        fields_(std::move(body)),
        call_{.format = {.endpoint = endpoint}, .shared = {.sampling = model.prompter->sampling_defaults()}} {}

  absl::StatusOr<CallDraft> Read() && {
    RETURN_IF_ERROR(CheckModelName(fields_, model_.names));
    RETURN_IF_ERROR(RefuseUnsupported(fields_));
    RETURN_IF_ERROR(ReadCommonFields());
    RETURN_IF_ERROR(call_.format.endpoint == Endpoint::kChat ? ReadChat() : ReadCompletion());
    call_.format.logprobs = call_.shared.sampling.top_logprobs.has_value();
    return std::move(call_);
  }

 private:
  absl::Status ReadCommonFields() {
    SamplingSettings& sampling = call_.shared.sampling;
    fields_.Read("temperature", sampling.temperature);
    fields_.Read("top_p", sampling.top_p);
    fields_.Read("top_k", sampling.top_k);
    fields_.Read("min_p", sampling.min_p);
    fields_.Read("repetition_penalty", sampling.repetition_penalty);
    fields_.Read("presence_penalty", sampling.presence_penalty);
    fields_.Read("frequency_penalty", sampling.frequency_penalty);
    fields_.Read("seed", sampling.seed);
    fields_.Read("n", call_.n);
    fields_.Read("max_tokens", call_.shared.max_tokens);
    fields_.Read("stop_token_ids", call_.shared.stop_token_ids);
    fields_.Read("ignore_eos", call_.shared.ignore_eos);
    fields_.Read("skip_special_tokens", call_.shared.skip_special_tokens);
    fields_.Read("return_token_ids", call_.format.token_ids);
    fields_.Read("stream", call_.format.stream);
    if (call_.n < 1 || call_.n > kMaxChoices)
      return InvalidField("n", "must be from 1 to ", kMaxChoices, ", not ", call_.n);
    RETURN_IF_ERROR(InField("stream_options", ReadStreamOptions(fields_.Take("stream_options"), call_.format)));
    RETURN_IF_ERROR(InField("logit_bias", ReadLogitBias(fields_.Take("logit_bias"), sampling.logit_bias)));
    return InField("stop", ReadStop(fields_.Take("stop"), call_.shared.stop));
  }

  absl::Status ReadChat() {
    call_.client_names["prompt"] = "messages";
    call_.shared.starts_text = true;
    std::optional<int> max_completion_tokens;
    bool logprobs = false;
    int top_logprobs = 0;
    std::optional<bool> add_generation_prompt;
    fields_.Read("max_completion_tokens", max_completion_tokens);
    fields_.Read("logprobs", logprobs);
    fields_.Read("top_logprobs", top_logprobs);
    fields_.Read("add_generation_prompt", add_generation_prompt);
    Json messages = fields_.Take("messages");
    Json& variables = call_.chat_variables = fields_.Take("chat_template_kwargs");
    Json kwargs = fields_.Take("mm_processor_kwargs");
    RETURN_IF_ERROR(fields_.Finish());

    if (max_completion_tokens) {
      call_.shared.max_tokens = max_completion_tokens;
      call_.client_names["max_tokens"] = "max_completion_tokens";
    }
    if (top_logprobs != 0 && !logprobs) return InvalidField("top_logprobs", "needs `logprobs` to be true");
    if (logprobs) call_.shared.sampling.top_logprobs = top_logprobs;
    if (!variables.is_null() && !variables.is_object()) {
      return InField("chat_template_kwargs", Mismatch("an object", variables));
    }
    if (variables.contains("messages")) return InvalidField("chat_template_kwargs", "cannot set `messages`");
    if (add_generation_prompt) variables["add_generation_prompt"] = *add_generation_prompt;
    const absl::StatusOr<VisualOptions> options = ReadProcessorKwargs(std::move(kwargs), model_.visual_options);
    RETURN_IF_ERROR(
        InField("mm_processor_kwargs", options.ok() ? model_.prompter->CheckOptions(*options) : options.status()));
    ASSIGN_OR_RETURN(Conversation conversation, ReadMessages(std::move(messages), *options));
    variables["messages"] = std::move(conversation.messages);
    call_.links = std::move(conversation.links);
    if (call_.links.empty()) return absl::OkStatus();
    return InField(call_.links.front().media.name, model_.prompter->vision_status());
  }

  absl::Status ReadCompletion() {
    call_.client_names["top_logprobs"] = "logprobs";
    bool add_special_tokens = true;
    fields_.Read("logprobs", call_.shared.sampling.top_logprobs);
    fields_.Read("add_special_tokens", add_special_tokens);
    Json given = fields_.Take("prompt");
    RETURN_IF_ERROR(fields_.Finish());

    if (!given.is_array() || given.empty() || given.front().is_number()) given = Json::array({std::move(given)});
    if (given.size() * call_.n > kMaxChoices) {
      return InvalidField("prompt", given.size(), " prompts with n = ", call_.n, " make over ", kMaxChoices,
                          " choices");
    }
    for (const Json& item : given) {
      absl::StatusOr<std::vector<int32_t>> prompt = ReadPrompt(item, add_special_tokens);
      if (!prompt.ok()) return InvalidField("prompt", prompt.status().message());
      call_.prompts.push_back({.tokens = *std::move(prompt)});
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<int32_t>> ReadPrompt(const Json& item, bool add_special_tokens) const {
    if (item.is_string()) return model_.prompter->EncodeText(item.get_ref<const std::string&>(), add_special_tokens);
    if (!item.is_array()) return Mismatch("text, token ids, or a list of either", item);
    std::vector<int32_t> tokens;
    RETURN_IF_ERROR(ReadValue(item, tokens));
    return tokens;
  }

  const ServedModel& model_;
  FieldReader fields_;
  CallDraft call_;
};

absl::Status WithClientName(const CallDraft& draft, const absl::Status& status) {
  const auto renamed = draft.client_names.find(FieldOf(status).value_or(""));
  if (renamed == draft.client_names.end()) return status;
  return InvalidField(renamed->second, absl::StripPrefix(status.message(), renamed->first + ": "));
}

absl::Status AddChoices(const CallDraft& draft, Prompt prompt, const EngineOptions& engine, ApiCall& call) {
  const int length = static_cast<int>(prompt.tokens.size());
  Request request = draft.shared;
  request.prompt = std::move(prompt.tokens);
  request.visuals = std::move(prompt.visuals);
  if (draft.format.endpoint == Endpoint::kCompletions && !request.max_tokens) {
    request.max_tokens = std::min(kDefaultCompletionTokens, engine.memory.context - length);
  }
  // Before it is copied `n` times.
  RETURN_IF_ERROR(WithClientName(draft, CheckRequest(request, engine.vocab_size, engine.memory.context)));
  call.prompt_tokens += length;
  call.media = std::move(prompt.media);
  for (int choice = 0; choice < draft.n; ++choice) {
    call.requests.push_back(request);
    if (request.sampling.seed) ++*request.sampling.seed;
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<CallDraft> ReadCall(Endpoint endpoint, std::string_view body, const ServedModel& model) {
  ASSIGN_OR_RETURN(Json fields, ParseBody(body));
  return CallReader(endpoint, std::move(fields), model).Read();
}

absl::StatusOr<ApiCall> FinishCall(CallDraft draft, std::vector<Media> media, const ServedModel& model,
                                   StageTimes& times, const std::atomic<bool>& cancel) {
  if (draft.format.endpoint == Endpoint::kChat) {
    absl::StatusOr<Prompt> prompt =
        model.prompter->EncodeChat(std::move(draft.chat_variables), std::move(media), times, &cancel);
    const absl::Status& status = prompt.status();
    if (absl::IsInternal(status) || absl::IsCancelled(status) || FieldOf(status)) return status;
    if (!status.ok()) return InvalidField("messages", status.message());
    draft.prompts.push_back(*std::move(prompt));
  }
  ApiCall call = {.format = draft.format};
  for (Prompt& prompt : draft.prompts) {
    RETURN_IF_ERROR(AddChoices(draft, std::move(prompt), model.engine->options(), call));
  }
  return call;
}

}  // namespace vlmc
