#include "tools/vlmrun/terminal.h"

#include <unistd.h>

#include <iostream>
#include <utility>

#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "runtime/tokenizer/utf8.h"
#include "support/file.h"
#include "support/status.h"

namespace vlmc {
namespace {

// Less what Windows adds to text, which would change the tokens.
std::string AsTyped(std::string_view text) {
  return absl::StrReplaceAll(absl::StripPrefix(text, "\xEF\xBB\xBF"), {{"\r\n", "\n"}});
}

// Prints the reply as it comes, and returns it.
absl::StatusOr<std::string> StreamReply(const LoadedModel& model, Request request, const ReplyOptions& options) {
  request.max_tokens = options.max_tokens;
  request.sampling = model.prompter.sampling_defaults();
  request.sampling.temperature = options.temperature.value_or(request.sampling.temperature);
  request.sampling.seed = options.seed;
  std::string reply;
  RETURN_IF_ERROR(model.engine->Generate({std::move(request)}, [&](const Output& output) {
    reply += output.text;
    std::cout << output.text << std::flush;
  }));
  std::cout << '\n' << std::flush;
  return reply;
}

// Appends the user's turn and the model's to `messages`.
absl::Status TakeTurn(const LoadedModel& model, Json& messages, const std::string& text, const ReplyOptions& options) {
  messages.push_back({{"role", "user"}, {"content", text}});
  ASSIGN_OR_RETURN(std::vector<int32_t> prompt, model.prompter.EncodeChat({{"messages", messages}}));
  ASSIGN_OR_RETURN(const std::string reply,
                   StreamReply(model, {.prompt = std::move(prompt), .starts_text = true}, options));
  messages.push_back({{"role", "assistant"}, {"content", reply}});
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::string> ReadPrompt(const std::string& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
  if (tokenization::ScanUtf8(text).broken != 0) return Invalid(path, ": is not UTF-8 text; save it as UTF-8");
  return AsTyped(text);
}

absl::Status AnswerPrompt(const LoadedModel& model, const std::string& prompt, const ReplyOptions& options) {
  if (!absl::IsNotFound(model.prompter.chat_status())) {
    Json messages = Json::array();
    return TakeTurn(model, messages, prompt, options);
  }
  ASSIGN_OR_RETURN(std::vector<int32_t> tokens, model.prompter.EncodeText(prompt));
  return StreamReply(model, {.prompt = std::move(tokens)}, options).status();
}

absl::Status Chat(const LoadedModel& model, const ReplyOptions& options) {
  RETURN_IF_ERROR(InContext("--chat", model.prompter.chat_status()));
  Json messages = Json::array();
  while (true) {
    if (isatty(STDIN_FILENO) != 0) std::cerr << "> ";
    std::string line;
    if (!std::getline(std::cin, line)) return absl::OkStatus();
    line = AsTyped(absl::StripSuffix(line, "\r"));
    if (!line.empty()) RETURN_IF_ERROR(TakeTurn(model, messages, line, options));
  }
}

}  // namespace vlmc
