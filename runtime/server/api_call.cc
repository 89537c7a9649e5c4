#include "runtime/server/api_call.h"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "runtime/server/chat_messages.h"
#include "runtime/server/json_body.h"

namespace vlmc {
namespace {

using Prompts = std::vector<std::vector<int32_t>>;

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

// Reads one call. `shared_` gathers what all of its choices have in common.
class CallReader {
 public:
  CallReader(Endpoint endpoint, Json body, const ServedModel& model)
      : model_(model),
        fields_(std::move(body)),
        call_{.format = {.endpoint = endpoint}},
        shared_{.sampling = model.prompter->sampling_defaults()} {}

  absl::StatusOr<ApiCall> Read() && {
    RETURN_IF_ERROR(CheckModelName(fields_, model_.names));
    RETURN_IF_ERROR(RefuseUnsupported(fields_));
    RETURN_IF_ERROR(ReadCommonFields());
    ASSIGN_OR_RETURN(const Prompts prompts, call_.format.endpoint == Endpoint::kChat ? ReadChat() : ReadCompletion());
    call_.format.logprobs = shared_.sampling.top_logprobs.has_value();
    for (const std::vector<int32_t>& prompt : prompts) RETURN_IF_ERROR(AddChoices(prompt));
    return std::move(call_);
  }

 private:
  absl::Status ReadCommonFields() {
    SamplingSettings& sampling = shared_.sampling;
    fields_.Read("temperature", sampling.temperature);
    fields_.Read("top_p", sampling.top_p);
    fields_.Read("top_k", sampling.top_k);
    fields_.Read("min_p", sampling.min_p);
    fields_.Read("repetition_penalty", sampling.repetition_penalty);
    fields_.Read("presence_penalty", sampling.presence_penalty);
    fields_.Read("frequency_penalty", sampling.frequency_penalty);
    fields_.Read("seed", sampling.seed);
    fields_.Read("n", n_);
    fields_.Read("max_tokens", shared_.max_tokens);
    fields_.Read("stop_token_ids", shared_.stop_token_ids);
    fields_.Read("ignore_eos", shared_.ignore_eos);
    fields_.Read("skip_special_tokens", shared_.skip_special_tokens);
    fields_.Read("return_token_ids", call_.format.token_ids);
    fields_.Read("stream", call_.format.stream);
    if (n_ < 1 || n_ > kMaxChoices) return InvalidField("n", "must be from 1 to ", kMaxChoices, ", not ", n_);
    RETURN_IF_ERROR(InField("stream_options", ReadStreamOptions(fields_.Take("stream_options"), call_.format)));
    RETURN_IF_ERROR(InField("logit_bias", ReadLogitBias(fields_.Take("logit_bias"), sampling.logit_bias)));
    return InField("stop", ReadStop(fields_.Take("stop"), shared_.stop));
  }

  absl::StatusOr<Prompts> ReadChat() {
    client_names_["prompt"] = "messages";
    shared_.starts_text = true;
    std::optional<int> max_completion_tokens;
    bool logprobs = false;
    int top_logprobs = 0;
    std::optional<bool> add_generation_prompt;
    fields_.Read("max_completion_tokens", max_completion_tokens);
    fields_.Read("logprobs", logprobs);
    fields_.Read("top_logprobs", top_logprobs);
    fields_.Read("add_generation_prompt", add_generation_prompt);
    Json messages = fields_.Take("messages");
    Json variables = fields_.Take("chat_template_kwargs");
    RETURN_IF_ERROR(fields_.Finish());

    if (max_completion_tokens) {
      shared_.max_tokens = max_completion_tokens;
      client_names_["max_tokens"] = "max_completion_tokens";
    }
    if (top_logprobs != 0 && !logprobs) return InvalidField("top_logprobs", "needs `logprobs` to be true");
    if (logprobs) shared_.sampling.top_logprobs = top_logprobs;
    if (!variables.is_null() && !variables.is_object()) {
      return InField("chat_template_kwargs", Mismatch("an object", variables));
    }
    if (variables.contains("messages")) return InvalidField("chat_template_kwargs", "cannot set `messages`");
    if (add_generation_prompt) variables["add_generation_prompt"] = *add_generation_prompt;
    ASSIGN_OR_RETURN(variables["messages"], ReadMessages(std::move(messages)));
    absl::StatusOr<std::vector<int32_t>> prompt = model_.prompter->EncodeChat(variables);
    if (!prompt.ok()) return InvalidField("messages", prompt.status().message());
    return Prompts{*std::move(prompt)};
  }

  absl::StatusOr<Prompts> ReadCompletion() {
    client_names_["top_logprobs"] = "logprobs";
    bool add_special_tokens = true;
    fields_.Read("logprobs", shared_.sampling.top_logprobs);
    fields_.Read("add_special_tokens", add_special_tokens);
    Json given = fields_.Take("prompt");
    RETURN_IF_ERROR(fields_.Finish());

    if (!given.is_array() || given.empty() || given.front().is_number()) given = Json::array({std::move(given)});
    if (given.size() * n_ > kMaxChoices) {
      return InvalidField("prompt", given.size(), " prompts with n = ", n_, " make over ", kMaxChoices, " choices");
    }
    Prompts prompts;
    for (const Json& item : given) {
      absl::StatusOr<std::vector<int32_t>> prompt = ReadPrompt(item, add_special_tokens);
      if (!prompt.ok()) return InvalidField("prompt", prompt.status().message());
      prompts.push_back(*std::move(prompt));
    }
    return prompts;
  }

  absl::StatusOr<std::vector<int32_t>> ReadPrompt(const Json& item, bool add_special_tokens) const {
    if (item.is_string()) return model_.prompter->EncodeText(item.get_ref<const std::string&>(), add_special_tokens);
    if (!item.is_array()) return Mismatch("text, token ids, or a list of either", item);
    std::vector<int32_t> tokens;
    RETURN_IF_ERROR(ReadValue(item, tokens));
    return tokens;
  }

  absl::Status AddChoices(const std::vector<int32_t>& prompt) {
    const EngineOptions& engine = model_.engine->options();
    Request request = shared_;
    request.prompt = prompt;
    if (call_.format.endpoint == Endpoint::kCompletions && !request.max_tokens) {
      request.max_tokens = std::min(kDefaultCompletionTokens, engine.memory.context - static_cast<int>(prompt.size()));
    }
    // Before it is copied `n` times.
    RETURN_IF_ERROR(WithClientName(CheckRequest(request, engine.vocab_size, engine.memory.context)));
    call_.prompt_tokens += std::ssize(prompt);
    for (int choice = 0; choice < n_; ++choice) {
      call_.requests.push_back(request);
      if (request.sampling.seed) ++*request.sampling.seed;
    }
    return absl::OkStatus();
  }

  absl::Status WithClientName(const absl::Status& status) const {
    const auto renamed = client_names_.find(FieldOf(status).value_or(""));
    if (renamed == client_names_.end()) return status;
    return InvalidField(renamed->second, absl::StripPrefix(status.message(), renamed->first + ": "));
  }

  const ServedModel& model_;
  FieldReader fields_;
  ApiCall call_;
  Request shared_;
  int n_ = 1;
  std::map<std::string, std::string> client_names_;  // Of the fields that the engine calls something else.
};

}  // namespace

absl::StatusOr<ApiCall> ReadApiCall(Endpoint endpoint, std::string_view body, const ServedModel& model) {
  ASSIGN_OR_RETURN(Json fields, ParseBody(body));
  return CallReader(endpoint, std::move(fields), model).Read();
}

}  // namespace vlmc
