#include "runtime/server/reply_writer.h"

#include <ctime>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "runtime/server/json_text.h"

namespace vlmc {
namespace {

// Beyond its head, a chunk of one token and its usage fits in this.
constexpr size_t kChunkBytes = 320;

std::string Head(std::string_view request_id, const ReplyFormat& format, const std::string& model) {
  const bool is_chat = format.endpoint == Endpoint::kChat;
  const char* chat_object = format.stream ? "chat.completion.chunk" : "chat.completion";
  return absl::StrFormat(R"({"id":%s,"object":"%s","created":%d,"model":%s,)",
                         WriteJson(absl::StrCat(is_chat ? "chatcmpl-" : "cmpl-", request_id)),
                         is_chat ? chat_object : "text_completion", std::time(nullptr), WriteJson(model));
}

std::string_view FinishText(FinishReason reason, bool called) {
  if (reason == FinishReason::kNone) return "null";
  if (reason == FinishReason::kStop) return called ? R"("tool_calls")" : R"("stop")";
  return reason == FinishReason::kRepetition ? R"("repetition")" : R"("length")";
}

Json Describe(ImageSize size) { return {{"width", size.width}, {"height", size.height}}; }

std::string MediaField(const std::vector<MediaReport>& reports) {
  if (reports.empty()) return "";
  Json list;
  for (const MediaReport& report : reports) {
    list.push_back({{"type", report.frames > 0 ? "video" : "image"},
                    {"original_size", Describe(report.size.original)},
                    {"processed_size", Describe(report.size.processed)},
                    {"tokens", report.size.tokens}});
    if (report.frames > 0) list.back()["frames"] = report.frames;
  }
  return absl::StrCat(R"("media":)", WriteJson(list), ",");
}

void AppendCalls(const std::vector<CallDelta>& calls, bool stream, std::string& json) {
  json += R"("tool_calls":[)";
  for (const CallDelta& call : calls) {
    json += '{';
    if (stream) absl::StrAppend(&json, R"("index":)", call.index, ",");
    if (!call.id.empty()) {
      absl::StrAppend(&json, R"("id":)", WriteJson(call.id), R"(,"type":"function","function":{"name":)",
                      WriteJson(call.name), R"(,"arguments":)");
    } else {
      json += R"("function":{"arguments":)";
    }
    AppendString(call.arguments, json);
    json += "}},";
  }
  CloseList(']', json);
  json += ',';
}

}  // namespace

ReplyWriter::ReplyWriter(const ApiCall& call, const ServedModel& model, std::string_view request_id)
    : format_(call.format),
      has_tokenizer_(model.prompter->tokenizer() != nullptr),
      head_(Head(request_id, format_, model.names.front())),
      media_(MediaField(call.media)),
      prompts_(call.prompts),
      unfinished_(call.requests.size()),
      prompt_tokens_(call.prompt_tokens) {
  choices_.reserve(unfinished_);
  while (choices_.size() < unfinished_) {
    choices_.push_back({.logprobs = LogprobText(model.prompter->tokenizer(), format_.tokens_as_ids)});
    if (call.rules != nullptr) choices_.back().parser.emplace(call.rules);
  }
}

std::optional<std::string> ReplyWriter::Add(Output output) {
  const int index = output.index;
  Choice& choice = choices_[index];
  Record(std::move(output), choice);
  const bool ends = choice.finish != FinishReason::kNone;
  if (ends) --unfinished_;
  // Without a tokenizer, empty chunks are all that shows the pace of the tokens.
  const bool says_something =
      ends || !choice.delta.empty() || tells_of_tokens() || !has_tokenizer_ || (format_.echo && !choice.written);
  if (!format_.stream || !says_something) return std::nullopt;
  std::string json = OpenEnvelope();
  AppendChoice(index, json);
  CloseEnvelope(format_.include_usage && format_.continuous_usage, json);
  return json;
}

std::string ReplyWriter::UsageChunk() {
  std::string json = OpenEnvelope();
  CloseEnvelope(/*with_usage=*/true, json);
  return json;
}

std::string ReplyWriter::Body() {
  std::string json = OpenEnvelope();
  for (int index = 0; index < std::ssize(choices_); ++index) AppendChoice(index, json);
  CloseEnvelope(/*with_usage=*/true, json);
  return json;
}

std::string ReplyWriter::Summary() const {
  return absl::StrCat(prompt_tokens_, " tokens in, ", completion_tokens_, " out");
}

void ReplyWriter::Record(Output output, Choice& choice) {
  if (!std::exchange(choice.has_output, true)) {
    if (output.index % format_.n == 0) cached_tokens_ += output.cached_tokens;
    choice.prompt_scores = std::exchange(output.prompt_logprobs, {});
  }
  choice.finish = format_.prompt_only ? FinishReason::kLength : output.finish;
  if (format_.prompt_only) return;
  ++completion_tokens_;
  if (choice.parser) {
    choice.parser->Push(output.text, choice.delta);
    if (choice.finish != FinishReason::kNone) choice.parser->Finish(choice.delta);
    if (!format_.include_reasoning) choice.delta.reasoning.clear();
  } else {
    choice.delta.content += output.text;
  }
  if (tells_of_tokens()) choice.outputs.push_back(std::move(output));
}

LogprobText::Echo ReplyWriter::PromptOf(int index) const {
  const EchoedPrompt& prompt = prompts_[index / format_.n];
  const Choice& scored = choices_[format_.stream ? index : index - index % format_.n];
  return {.text = prompt.text, .tokens = prompt.tokens, .scores = scored.prompt_scores};
}

// Leaves `choices` open.
std::string ReplyWriter::OpenEnvelope() {
  std::string json;
  json.reserve(head_.size() + kChunkBytes);
  absl::StrAppend(&json, head_, std::exchange(media_, {}));
  // A chat has one prompt, which its first chunk tells of.
  if (format_.endpoint == Endpoint::kChat && !prompts_.empty()) {
    AppendPromptFields(0, json);
    prompts_.clear();
  }
  json += R"("choices":[)";
  return json;
}

void ReplyWriter::CloseEnvelope(bool with_usage, std::string& json) const {
  CloseList(']', json);
  if (with_usage) {
    absl::StrAppend(&json, R"(,"usage":{"prompt_tokens":)", prompt_tokens_, R"(,"completion_tokens":)",
                    completion_tokens_, R"(,"total_tokens":)", prompt_tokens_ + completion_tokens_,
                    R"(,"prompt_tokens_details":{"cached_tokens":)", cached_tokens_, "}}");
  }
  json += '}';
}

void ReplyWriter::AppendChoice(int index, std::string& json) {
  Choice& choice = choices_[index];
  absl::StrAppend(&json, R"({"index":)", index, ",");
  format_.endpoint == Endpoint::kChat ? AppendMessage(choice, json) : AppendCompletion(index, json);
  if (format_.token_ids) {
    json += R"(,"token_ids":[)";
    for (const Output& output : choice.outputs) absl::StrAppend(&json, output.token, ",");
    CloseList(']', json);
  }
  const bool called = format_.calls_are_finish_reason && choice.parser && choice.parser->called();
  absl::StrAppend(&json, R"(,"finish_reason":)", FinishText(choice.finish, called), "},");
  choice.written = true;
  choice.delta = {};
  choice.outputs.clear();
  if (format_.stream) choice.prompt_scores.clear();
}

void ReplyWriter::AppendMessage(const Choice& choice, std::string& json) const {
  const ReplyDelta& delta = choice.delta;
  json += format_.stream ? R"("delta":{)" : R"("message":{)";
  if (!choice.written) json += R"("role":"assistant",)";
  if (!delta.reasoning.empty()) {
    // The first name is vLLM's, and the second is SGLang's and DeepSeek's.
    for (const char* key : {R"("reasoning":)", R"("reasoning_content":)"}) {
      AppendString(delta.reasoning, json += key);
      json += ',';
    }
  }
  if (!delta.calls.empty()) AppendCalls(delta.calls, format_.stream, json);
  json += R"("content":)";
  // Some clients take a delta with a `content`, even an empty one, as the end of the reasoning.
  const bool has_others = !delta.calls.empty() || (format_.stream && !delta.reasoning.empty());
  delta.content.empty() && has_others ? absl::StrAppend(&json, "null") : AppendString(delta.content, json);
  json += R"(},"logprobs":)";
  format_.logprobs ? choice.logprobs.AppendChat(choice.outputs, json) : absl::StrAppend(&json, "null");
}

void ReplyWriter::AppendCompletion(int index, std::string& json) {
  Choice& choice = choices_[index];
  LogprobText::Echo echo;
  if (!choice.written && !prompts_.empty()) {
    AppendPromptFields(index, json);
    if (format_.echo) echo = PromptOf(index);
  }
  json += R"("text":)";
  AppendString(choice.delta.content.insert(0, echo.text), json);
  json += R"(,"logprobs":)";
  format_.logprobs ? choice.logprobs.AppendCompletion(echo, choice.outputs, *format_.logprobs, json)
                   : absl::StrAppend(&json, "null");
}

void ReplyWriter::AppendPromptFields(int index, std::string& json) const {
  const LogprobText::Echo prompt = PromptOf(index);
  if (format_.token_ids) absl::StrAppend(&json, R"("prompt_token_ids":[)", absl::StrJoin(prompt.tokens, ","), "],");
  if (!format_.prompt_logprobs) return;
  choices_[index].logprobs.AppendPrompt(prompt, *format_.prompt_logprobs, json += R"("prompt_logprobs":)");
  json += ',';
}

}  // namespace vlmc
