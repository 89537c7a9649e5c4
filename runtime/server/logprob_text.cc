#include "runtime/server/logprob_text.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "runtime/server/json_text.h"
#include "runtime/tokenizer/utf8.h"

namespace vlmc {
namespace {

// JSON has no infinity, and OpenAI writes this for a token that is all but impossible.
constexpr float kLeastLogprob = -9999;

void AppendLogprob(float logprob, std::string& json) {
  std::array<char, 32> digits{};
  json.append(digits.data(), std::to_chars(digits.begin(), digits.end(), std::fmax(logprob, kLeastLogprob)).ptr);
}

int64_t CountCharacters(std::string_view bytes) {
  return std::ssize(bytes) - std::ranges::count_if(bytes, tokenization::IsContinuationByte);
}

std::span<const TokenLogprob> Likeliest(std::span<const TokenLogprob> ranked, int count) {
  return ranked.first(std::min<size_t>(count, ranked.size()));
}

}  // namespace

std::string TokenName(const Tokenizer* tokenizer, int32_t token) {
  const std::string_view bytes = tokenizer == nullptr ? "" : tokenizer->TokenBytes(token);
  if (bytes.empty()) return absl::StrCat("token_id:", token);
  return tokenization::ScanUtf8(bytes).broken == 0 ? std::string(bytes) : "bytes:" + absl::CHexEscape(bytes);
}

// Leaves the object open.
void LogprobText::AppendChatEntry(TokenLogprob entry, std::string& json) const {
  json += R"({"token":)";
  AppendString(TokenName(namer_, entry.token), json);
  json += R"(,"logprob":)";
  AppendLogprob(entry.logprob, json);
  json += R"(,"bytes":[)";
  for (const char byte : Bytes(entry.token)) absl::StrAppend(&json, int{static_cast<uint8_t>(byte)}, ",");
  CloseList(']', json);
}

void LogprobText::AppendChat(std::span<const Output> outputs, std::string& json) const {
  json += R"({"content":[)";
  for (const Output& output : outputs) {
    AppendChatEntry({output.token, output.logprob}, json);
    json += R"(,"top_logprobs":[)";
    for (const TokenLogprob& other : output.top_logprobs) {
      AppendChatEntry(other, json);
      json += "},";
    }
    CloseList(']', json);
    json += "},";
  }
  CloseList(']', json);
  json += '}';
}

void LogprobText::AppendAlternatives(TokenLogprob chosen, std::span<const TokenLogprob> others,
                                     std::string& json) const {
  std::vector<std::string> names;
  const auto append = [&](TokenLogprob entry) {
    std::string name = TokenName(namer_, entry.token);
    if (std::ranges::contains(names, name)) return;  // Two ids may have one text.
    AppendString(names.emplace_back(std::move(name)), json);
    json += ':';
    AppendLogprob(entry.logprob, json);
    json += ',';
  };
  json += '{';
  std::ranges::for_each(others, append);
  append(chosen);
  CloseList('}', json);
}

// The tokenizer may have added a token, or a space to one, that the text does not have.
std::string_view LogprobText::TakeSpelling(int32_t token, std::string_view& text) const {
  std::string_view bytes = Bytes(token);
  if (!text.starts_with(bytes)) {
    if (tokenizer_->IsSpecial(token)) return {};
    if (bytes.starts_with(' ')) bytes.remove_prefix(1);
  }
  const std::string_view spelling = text.substr(0, bytes.size());
  text.remove_prefix(spelling.size());
  return spelling;
}

void LogprobText::AppendCompletion(const Echo& echo, std::span<const Output> outputs, int top, std::string& json) {
  std::string tokens = R"({"tokens":[)";
  std::string logprobs = R"(,"token_logprobs":[)";
  std::string tops = R"(,"top_logprobs":[)";
  std::string offsets = R"(,"text_offset":[)";
  const auto add_token = [&](int32_t token, std::string_view spelling) {
    AppendString(TokenName(namer_, token), tokens);
    tokens += ',';
    absl::StrAppend(&offsets, text_offset_, ",");
    text_offset_ += CountCharacters(spelling);
  };
  const auto add_score = [&](TokenLogprob chosen, std::span<const TokenLogprob> others) {
    AppendLogprob(chosen.logprob, logprobs);
    logprobs += ',';
    AppendAlternatives(chosen, Likeliest(others, top), tops);
    tops += ',';
  };

  std::string_view unspelled = echo.text;
  for (const int32_t token : echo.tokens) add_token(token, TakeSpelling(token, unspelled));
  text_offset_ += CountCharacters(unspelled);
  if (!echo.tokens.empty()) {  // Nothing predicts the first token.
    logprobs += "null,";
    tops += "null,";
  }
  for (size_t index = 0; index < echo.scores.size(); ++index) {
    add_score({echo.tokens[index + 1], echo.scores[index].logprob}, echo.scores[index].top_logprobs);
  }
  for (const Output& output : outputs) {
    add_token(output.token, Bytes(output.token));
    add_score({output.token, output.logprob}, output.top_logprobs);
  }
  for (const std::string* list : {&tokens, &logprobs, &tops, &offsets}) CloseList(']', json += *list);
  json += '}';
}

void LogprobText::AppendPrompt(const Echo& prompt, int top, std::string& json) const {
  const auto append = [&](TokenLogprob entry, const absl::AlphaNum& rank) {
    absl::StrAppend(&json, "\"", entry.token, R"(":{"rank":)", rank, R"(,"logprob":)");
    AppendLogprob(entry.logprob, json);
    json += R"(,"decoded_token":)";
    AppendString(TokenName(namer_, entry.token), json);
    json += "},";
  };
  json += "[null,";
  for (size_t index = 0; index < prompt.scores.size(); ++index) {
    const TokenLogprob given = {prompt.tokens[index + 1], prompt.scores[index].logprob};
    const std::span<const TokenLogprob> ranked = Likeliest(prompt.scores[index].top_logprobs, top);
    // Clients take the first entry to be the prompt's own token.
    json += '{';
    const auto place = std::ranges::find(ranked, given.token, &TokenLogprob::token);
    place == ranked.end() ? append(given, "null") : append(given, place - ranked.begin() + 1);
    for (size_t rank = 0; rank < ranked.size(); ++rank) {
      if (ranked[rank].token != given.token) append(ranked[rank], rank + 1);
    }
    CloseList('}', json);
    json += ',';
  }
  CloseList(']', json);
}

}  // namespace vlmc
