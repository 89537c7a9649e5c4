#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runtime/server/api_call.h"
#include "runtime/server/logprob_text.h"
#include "runtime/tool_calls/reply_parser.h"

namespace vlmc {

// Puts the outputs of one call into the API's JSON. It does no I/O.
class ReplyWriter {
 public:
  ReplyWriter(const ApiCall& call, const ServedModel& model, std::string_view request_id);

  const ReplyFormat& format() const { return format_; }
  bool finished() const { return unfinished_ == 0; }

  // Takes an output that is not an error. In a stream, returns its chunk if it has anything to say.
  std::optional<std::string> Add(Output output);
  // The chunk that follows a stream's choices when usage was asked for.
  std::string UsageChunk();
  // The whole answer to a call that does not stream.
  std::string Body();
  // Its token counts, for the log.
  std::string Summary() const;

 private:
  struct Choice {
    LogprobText logprobs;
    std::optional<ReplyParser> parser;
    FinishReason finish = FinishReason::kNone;
    bool has_output = false;
    bool written = false;

    // Not yet written.
    ReplyDelta delta;
    std::vector<Output> outputs;  // If the reply tells of single tokens.
    std::vector<ScoredToken> prompt_scores;
  };

  bool tells_of_tokens() const { return format_.logprobs || format_.token_ids; }
  void Record(Output output, Choice& choice);
  LogprobText::Echo PromptOf(int index) const;

  std::string OpenEnvelope();
  void CloseEnvelope(bool with_usage, std::string& json) const;
  void AppendChoice(int index, std::string& json);
  void AppendMessage(const Choice& choice, std::string& json) const;
  void AppendCompletion(int index, std::string& json);
  void AppendPromptFields(int index, std::string& json) const;

  ReplyFormat format_;
  bool has_tokenizer_;
  std::string head_;   // What every chunk starts with.
  std::string media_;  // What only the first has.
  std::vector<EchoedPrompt> prompts_;
  std::vector<Choice> choices_;
  size_t unfinished_;
  int64_t prompt_tokens_;
  int64_t cached_tokens_ = 0;
  int64_t completion_tokens_ = 0;
};

}  // namespace vlmc
