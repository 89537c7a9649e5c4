#include "tools/vlmrun/terminal.h"

#include <unistd.h>

#include <iostream>
#include <utility>

#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "runtime/server/served_model.h"
#include "runtime/tokenizer/utf8.h"
#include "support/file.h"
#include "support/log.h"
#include "support/status.h"

namespace vlmc {
namespace {

// Less what Windows adds to text, which would change the tokens.
std::string AsTyped(std::string_view text) {
  return absl::StrReplaceAll(absl::StripPrefix(text, "\xEF\xBB\xBF"), {{"\r\n", "\n"}});
}

// Prints the reply as it comes, and returns it.
absl::StatusOr<std::string> StreamReply(const LoadedModel& model, Request request, const ReplyOptions& options) {
  const int room = model.engine->options().memory.context - static_cast<int>(request.prompt.size());
  request.max_tokens = WithinCap(options.max_tokens.value_or(room), options.cap);
  request.sampling = model.prompter.sampling_defaults();
  request.sampling.temperature = options.temperature.value_or(request.sampling.temperature);
  request.sampling.seed = options.seed;
  std::vector<Request> requests;  // A braced list would keep a copy of the request, and so its pixels.
  requests.push_back(std::move(request));
  std::string reply;
  RETURN_IF_ERROR(model.engine->Generate(std::move(requests), [&](const Output& output) {
    reply += output.text;
    std::cout << output.text << std::flush;
  }));
  std::cout << '\n' << std::flush;
  return reply;
}

void LogSizes(std::span<const Media> media, std::span<const MediaReport> reports) {
  for (size_t index = 0; index < media.size(); ++index) {
    const auto& [size, frames] = reports[index];
    Log(media[index].name, ": ", size.original.width, " x ", size.original.height, ", seen ",
        frames > 0 ? absl::StrCat("as ", frames, " frames ") : "", "at ", size.processed.width, " x ",
        size.processed.height, " in ", size.tokens, " tokens");
  }
}

// Appends the user's turn and the model's to `messages`.
absl::Status TakeTurn(const LoadedModel& model, Json& messages, const std::string& text,
                      const std::vector<Media>& media, const ReplyOptions& options) {
  const bool is_first = messages.empty();
  Json parts = Json::array();
  if (is_first) {
    for (const Media& item : media) parts.push_back({{"type", item.kind == Media::Kind::kImage ? "image" : "video"}});
  }
  parts.push_back({{"type", "text"}, {"text", text}});
  messages.push_back({{"role", "user"}, {"content", std::move(parts)}});
  StageTimes times;
  ASSIGN_OR_RETURN(Prompt prompt, model.prompter.EncodeChat({{"messages", messages}}, media, times));
  if (is_first) LogSizes(media, prompt.media);
  Request request = {.prompt = std::move(prompt.tokens), .visuals = std::move(prompt.visuals), .starts_text = true};
  ASSIGN_OR_RETURN(const std::string reply, StreamReply(model, std::move(request), options));
  messages.push_back({{"role", "assistant"}, {"content", reply}});
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::string> ReadPrompt(const std::string& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
  if (tokenization::ScanUtf8(text).broken != 0) return Invalid(path, ": is not UTF-8 text; save it as UTF-8");
  return AsTyped(text);
}

absl::StatusOr<std::vector<Media>> ReadMedia(std::span<const MediaFile> files, const VisualOptions& options) {
  std::vector<Media> media;
  for (const MediaFile& file : files) {
    media.push_back({.name = file.path, .kind = file.kind, .options = options});
    ASSIGN_OR_RETURN(media.back().files.emplace_back(), ReadFile(file.path));
  }
  return media;
}

absl::Status AnswerPrompt(const LoadedModel& model, const std::string& prompt, const std::vector<Media>& media,
                          const ReplyOptions& options) {
  if (!media.empty() || !absl::IsNotFound(model.prompter.chat_status())) {
    Json messages = Json::array();
    return TakeTurn(model, messages, prompt, media, options);
  }
  ASSIGN_OR_RETURN(std::vector<int32_t> tokens, model.prompter.EncodeText(prompt));
  return StreamReply(model, {.prompt = std::move(tokens)}, options).status();
}

absl::Status Chat(const LoadedModel& model, const std::vector<Media>& media, const ReplyOptions& options) {
  RETURN_IF_ERROR(InContext("--chat", model.prompter.chat_status()));
  Json messages = Json::array();
  while (true) {
    if (isatty(STDIN_FILENO) != 0) std::cerr << "> ";
    std::string line;
    if (!std::getline(std::cin, line)) return absl::OkStatus();
    line = AsTyped(absl::StripSuffix(line, "\r"));
    if (!line.empty()) RETURN_IF_ERROR(TakeTurn(model, messages, line, media, options));
  }
}

}  // namespace vlmc
