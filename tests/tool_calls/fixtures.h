#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "runtime/tool_calls/reply_parser.h"
#include "tests/tokenizer/fixtures.h"

namespace vlmc {

inline constexpr int32_t kEndToken = 256;

// Ids up to 255 are bytes. The special token <end> follows, then `markers`.
inline std::unique_ptr<Tokenizer> ByteTokenizer(std::vector<std::string_view> markers, bool special) {
  std::vector<std::string> vocab;
  vocab.reserve(256);
  for (int byte = 0; byte < 256; ++byte) vocab.push_back(absl::StrFormat(R"("<0x%02X>": %d)", byte, byte));
  std::string added = R"({"id": 256, "content": "<end>", "special": true})";
  for (size_t index = 0; index < markers.size(); ++index) {
    absl::StrAppendFormat(&added, R"(, {"id": %d, "content": "%s", "special": %v})", 257 + index, markers[index],
                          special);
  }
  return Load(kSentencePiece, {{"pre_tokenizer", "null"},
                               {"added_tokens", "[" + added + "]"},
                               {"model.vocab", "{" + absl::StrJoin(vocab, ", ") + "}"},
                               {"model.merges", "[]"},
                               {"model.unk_token", "null"}});
}

inline ReplyRules RulesFor(CallFormat format, Reasoning reasoning = Reasoning::kClosed) {
  return {.syntax = {.calls = format, .reasoning_open = "<think>", .reasoning_close = "</think>"},
          .reasoning = reasoning,
          .functions = {"f", "go"}};
}

inline ReplyDelta ParseWhole(const ReplyRules& rules, std::string_view text) {
  ReplyParser parser(std::make_shared<const ReplyRules>(rules));
  ReplyDelta reply;
  parser.Push(text, reply);
  parser.Finish(reply);
  return reply;
}

}  // namespace vlmc
