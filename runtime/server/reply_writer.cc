#include "runtime/server/reply_writer.h"

#include <algorithm>
#include <cmath>
#include <ctime>
#include <random>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "runtime/tokenizer/utf8.h"
#include "support/json.h"

namespace vlmc {
namespace {

// JSON has no infinity, and OpenAI writes this for a token that is all but impossible.
constexpr float kLeastLogprob = -9999;

float Finite(float logprob) { return std::fmax(logprob, kLeastLogprob); }

Json Head(const ReplyFormat& format, const std::string& model) {
  thread_local std::mt19937_64 random(uint64_t{std::random_device()()} << 32 | std::random_device()());
  const bool chat = format.endpoint == Endpoint::kChat;
  const char* chat_object = format.stream ? "chat.completion.chunk" : "chat.completion";
  return {{"id", absl::StrFormat("%s-%016x%016x", chat ? "chatcmpl" : "cmpl", random(), random())},
          {"object", chat ? chat_object : "text_completion"},
          {"created", std::time(nullptr)},
          {"model", model}};
}

Json NameOf(FinishReason reason) {
  if (reason == FinishReason::kNone) return nullptr;
  return reason == FinishReason::kStop ? "stop" : "length";
}

Json Describe(ImageSize size) { return {{"width", size.width}, {"height", size.height}}; }

Json Describe(const MediaReport& report) {
  Json entry = {{"type", report.frames > 0 ? "video" : "image"},
                {"original_size", Describe(report.size.original)},
                {"processed_size", Describe(report.size.processed)},
                {"tokens", report.size.tokens}};
  if (report.frames > 0) entry["frames"] = report.frames;
  return entry;
}

}  // namespace

ReplyWriter::ReplyWriter(const ApiCall& call, const ServedModel& model)
    : format_(call.format),
      tokenizer_(model.prompter->tokenizer()),
      head_(Head(call.format, model.names.front())),
      media_(call.media),
      choices_(call.requests.size()),
      unfinished_(call.requests.size()),
      prompt_tokens_(call.prompt_tokens) {}

std::optional<std::string> ReplyWriter::Add(Output output) {
  const int index = output.index;
  const bool ends = output.finish != FinishReason::kNone;
  const bool says_something = ends || !output.text.empty() || format_.logprobs || format_.token_ids;
  ++completion_tokens_;
  if (ends) --unfinished_;
  choices_[index].outputs.push_back(std::move(output));
  // Without a tokenizer, empty chunks are all that shows the pace of the tokens.
  if (!format_.stream || (!says_something && tokenizer_ != nullptr)) return std::nullopt;
  return WriteJson(Envelope(Json::array({TakeChoice(index)}), format_.include_usage && format_.continuous_usage));
}

std::string ReplyWriter::UsageChunk() { return WriteJson(Envelope(Json::array(), /*with_usage=*/true)); }

std::string ReplyWriter::Body() {
  Json choices = Json::array();
  for (int index = 0; index < std::ssize(choices_); ++index) choices.push_back(TakeChoice(index));
  return WriteJson(Envelope(std::move(choices), /*with_usage=*/true));
}

std::string ReplyWriter::Summary() const {
  return absl::StrCat(head_.at("id").get_ref<const std::string&>(), ": ", prompt_tokens_, " tokens in, ",
                      completion_tokens_, " out");
}

Json ReplyWriter::Envelope(Json choices, bool with_usage) {
  // Usage goes first, since adding a key can copy the values before it.
  Json envelope = head_;
  if (with_usage) {
    envelope["usage"] = {{"prompt_tokens", prompt_tokens_},
                         {"completion_tokens", completion_tokens_},
                         {"total_tokens", prompt_tokens_ + completion_tokens_}};
  }
  for (const MediaReport& report : std::exchange(media_, {})) envelope["media"].push_back(Describe(report));
  envelope["choices"] = std::move(choices);
  return envelope;
}

Json ReplyWriter::TakeChoice(int index) {
  Choice& choice = choices_[index];
  std::string text;
  for (const Output& output : choice.outputs) text += output.text;

  Json result = {{"index", index}, {"finish_reason", NameOf(choice.outputs.back().finish)}};
  if (format_.token_ids) {
    Json& ids = result["token_ids"];
    for (const Output& output : choice.outputs) ids.push_back(output.token);
  }
  if (format_.endpoint == Endpoint::kChat) {
    Json& message = result[format_.stream ? "delta" : "message"];
    if (!std::exchange(choice.begun, true)) message["role"] = "assistant";
    message["content"] = std::move(text);
    result["logprobs"] = format_.logprobs ? ChatLogprobs(choice.outputs) : Json();
  } else {
    result["text"] = std::move(text);
    result["logprobs"] = format_.logprobs ? CompletionLogprobs(choice) : Json();
  }
  choice.outputs.clear();
  return result;
}

Json ReplyWriter::ChatLogprobs(std::span<const Output> outputs) const {
  Json content = Json::array();
  for (const Output& output : outputs) {
    Json entry = ChatLogprob({output.token, output.logprob});
    Json& top = entry["top_logprobs"] = Json::array();
    for (const TokenLogprob& other : output.top_logprobs) top.push_back(ChatLogprob(other));
    content.push_back(std::move(entry));
  }
  return {{"content", std::move(content)}};
}

Json ReplyWriter::ChatLogprob(TokenLogprob entry) const {
  const std::string_view bytes = tokenizer_->TokenBytes(entry.token);
  return {{"token", TokenText(entry.token)},
          {"logprob", Finite(entry.logprob)},
          {"bytes", std::vector<uint8_t>(bytes.begin(), bytes.end())}};
}

Json ReplyWriter::CompletionLogprobs(Choice& choice) const {
  Json tokens;
  Json logprobs;
  Json tops;
  Json offsets;
  for (const Output& output : choice.outputs) {
    tokens.push_back(TokenText(output.token));
    logprobs.push_back(Finite(output.logprob));
    Json& top = tops.emplace_back(Json::object());
    for (const TokenLogprob& other : output.top_logprobs) top.emplace(TokenText(other.token), Finite(other.logprob));
    top.emplace(TokenText(output.token), Finite(output.logprob));
    offsets.push_back(choice.text_offset);
    if (tokenizer_ == nullptr) continue;
    const std::string_view bytes = tokenizer_->TokenBytes(output.token);
    choice.text_offset += std::ssize(bytes) - std::ranges::count_if(bytes, tokenization::IsContinuationByte);
  }
  return {{"tokens", std::move(tokens)},
          {"token_logprobs", std::move(logprobs)},
          {"top_logprobs", std::move(tops)},
          {"text_offset", std::move(offsets)}};
}

// Tokens serve as keys, so those that are not whole characters are spelled out, as OpenAI does.
std::string ReplyWriter::TokenText(int32_t token) const {
  const std::string_view bytes = tokenizer_ == nullptr ? "" : tokenizer_->TokenBytes(token);
  if (bytes.empty()) return absl::StrCat("token_id:", token);
  return tokenization::ScanUtf8(bytes).broken == 0 ? std::string(bytes) : "bytes:" + absl::CHexEscape(bytes);
}

}  // namespace vlmc
