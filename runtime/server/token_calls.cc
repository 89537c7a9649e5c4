#include "runtime/server/token_calls.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"
#include "runtime/server/json_text.h"
#include "runtime/server/logprob_text.h"

namespace vlmc {

absl::StatusOr<std::string> FinishTokenize(CallDraft draft, std::vector<Media> media, const ServedModel& model,
                                           StageTimes& times, const std::atomic<bool>& cancel) {
  if (draft.chat) {
    ASSIGN_OR_RETURN(Prompt prompt,
                     EncodeChat(std::move(draft.chat->variables), std::move(media), model, times, cancel));
    draft.prompts.push_back({.tokens = std::move(prompt.tokens)});
  }
  const std::vector<int32_t>& tokens = draft.prompts.front().tokens;
  std::string json =
      absl::StrCat(R"({"count":)", tokens.size(), R"(,"max_model_len":)", model.engine->options().memory.context,
                   R"(,"tokens":[)", absl::StrJoin(tokens, ","), "]");
  if (!draft.format.token_strings) return std::move(json) + R"(,"token_strs":null})";
  json += R"(,"token_strs":[)";
  for (const int32_t token : tokens) {
    AppendString(TokenName(model.prompter->tokenizer(), token), json);
    json += ',';
  }
  CloseList(']', json);
  return std::move(json) + '}';
}

absl::StatusOr<std::string> Detokenize(std::string_view body, const ServedModel& model) {
  ASSIGN_OR_RETURN(Json parsed, ParseBody(body));
  FieldReader fields(std::move(parsed));
  RETURN_IF_ERROR(ReadModelName(fields, model));
  std::vector<int32_t> tokens;
  RETURN_IF_ERROR(InField("tokens", ReadValue(fields.Take("tokens"), tokens)));
  RETURN_IF_ERROR(fields.Finish());

  const Tokenizer* tokenizer = model.prompter->tokenizer();
  if (tokenizer == nullptr) return InvalidField("tokens", "the plan has no tokenizer");
  const int32_t size = std::max(tokenizer->size(), model.engine->options().vocab_size);
  size_t bytes = 0;
  for (const int32_t token : tokens) {
    if (token < 0 || token >= size) {
      return InvalidField("tokens", "an id must be from 0 to ", size - 1, ", not ", token);
    }
    bytes += tokenizer->TokenBytes(token).size();
  }
  if (bytes > Tokenizer::kMaxTextBytes) {
    return InvalidField("tokens", "their text is over ", Tokenizer::kMaxTextBytes, " bytes; send fewer at a time");
  }
  return WriteJson({{"prompt", model.prompter->DecodeTokens(tokens)}});
}

}  // namespace vlmc
