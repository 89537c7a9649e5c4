#include <algorithm>
#include <utility>

#include "absl/strings/strip.h"
#include "runtime/server/api_call.h"

namespace vlmc {
namespace {

constexpr int kDefaultCompletionTokens = 16;

// Turns a draft's prompts into the engine's requests.
class CallMaker {
 public:
  CallMaker(CallDraft draft, const ServedModel& model)
      : model_(model), draft_(std::move(draft)), call_{.format = draft_.format} {}

  absl::StatusOr<ApiCall> Make(std::vector<Media> media, StageTimes& times, const std::atomic<bool>& cancel) && {
    if (draft_.chat) {
      ASSIGN_OR_RETURN(Prompt prompt,
                       EncodeChat(std::move(draft_.chat->variables), std::move(media), model_, times, cancel));
      RETURN_IF_ERROR(SetUpChatReply(prompt.tokens));
      draft_.prompts.push_back({.tokens = std::move(prompt.tokens)});
      draft_.shared.visuals = std::move(prompt.visuals);
      call_.media = std::move(prompt.media);
    }
    for (const EchoedPrompt& prompt : draft_.prompts) RETURN_IF_ERROR(WithClientName(AddChoices(prompt.tokens)));
    if (draft_.grammar) {
      RETURN_IF_ERROR(AddGrammar(*draft_.grammar));
      times.End("grammar");
    }
    const ReplyFormat& format = call_.format;
    if (format.echo || format.prompt_logprobs || format.token_ids) call_.prompts = std::move(draft_.prompts);
    return std::move(call_);
  }

 private:
  absl::Status SetUpChatReply(std::span<const int32_t> prompt) {
    const Tokenizer& tokenizer = *model_.prompter->tokenizer();
    const Reasoning reasoning = ReasoningAfter(prompt, draft_.chat->continues_reply, model_.syntax, tokenizer);
    ASSIGN_OR_RETURN(ReplySetup setup,
                     SetUpReply(draft_.chat->tools, std::move(draft_.grammar), model_.syntax, reasoning, tokenizer));
    draft_.grammar = std::move(setup.grammar);
    draft_.shared.shown_special_tokens = std::move(setup.shown_special_tokens);
    call_.rules = std::move(setup.rules);
    call_.format.calls_are_finish_reason = setup.calls_are_finish_reason;
    return absl::OkStatus();
  }

  // A length that the client gave is refused if it does not fit. Any other gives way.
  int MaxTokens(int room) const {
    const int fitting = draft_.chat ? room : std::min(room, kDefaultCompletionTokens);
    return WithinCap(draft_.shared.max_tokens.value_or(fitting), model_.max_output_tokens);
  }

  absl::Status AddChoices(const std::vector<int32_t>& prompt) {
    const EngineOptions& engine = model_.engine->options();
    Request request = draft_.shared;
    request.prompt = prompt;
    request.max_tokens = MaxTokens(engine.memory.context - static_cast<int>(prompt.size()));
    // Before it is copied `n` times.
    RETURN_IF_ERROR(CheckRequest(request, engine.vocab_size, engine.memory.context));
    call_.prompt_tokens += std::ssize(prompt);
    const int64_t logprobs = call_.prompt_tokens * call_.format.n * (request.prompt_logprobs.value_or(-1) + 1);
    if (logprobs > kMaxPromptLogprobs) {
      return InvalidField("prompt_logprobs", "the prompts would have over ", kMaxPromptLogprobs,
                          " log-probabilities; send fewer at a time, or ask for fewer alternatives");
    }
    for (int choice = 0; choice < call_.format.n; ++choice) {
      call_.requests.push_back(request);
      if (request.sampling.seed) ++*request.sampling.seed;
      // Scoring bypasses the prefix cache, so the other choices use the first one's scores. A stream cannot wait for
      // those.
      if (!call_.format.stream) request.prompt_logprobs.reset();
    }
    return absl::OkStatus();
  }

  absl::Status AddGrammar(const GrammarSpec& spec) {
    if (model_.grammars == nullptr) {
      return InvalidField(spec.field, "the plan has no tokenizer, so it takes no grammar");
    }
    ASSIGN_OR_RETURN(const std::shared_ptr<const Grammar> grammar, model_.grammars->Compile(spec));
    for (Request& request : call_.requests) request.sampling.grammar = grammar;
    return absl::OkStatus();
  }

  absl::Status WithClientName(const absl::Status& status) const {
    const auto renamed = draft_.client_names.find(FieldOf(status).value_or(""));
    if (renamed == draft_.client_names.end()) return status;
    return InvalidField(renamed->second, absl::StripPrefix(status.message(), renamed->first + ": "));
  }

  const ServedModel& model_;
  CallDraft draft_;
  ApiCall call_;
};

}  // namespace

absl::StatusOr<Prompt> EncodeChat(Json variables, std::vector<Media> media, const ServedModel& model, StageTimes& times,
                                  const std::atomic<bool>& cancel) {
  absl::StatusOr<Prompt> prompt = model.prompter->EncodeChat(std::move(variables), std::move(media), times, &cancel);
  const absl::Status& status = prompt.status();
  if (status.ok() || absl::IsInternal(status) || absl::IsCancelled(status) || FieldOf(status)) return prompt;
  return InvalidField("messages", status.message());
}

absl::StatusOr<ApiCall> FinishCall(CallDraft draft, std::vector<Media> media, const ServedModel& model,
                                   StageTimes& times, const std::atomic<bool>& cancel) {
  return CallMaker(std::move(draft), model).Make(std::move(media), times, cancel);
}

}  // namespace vlmc
