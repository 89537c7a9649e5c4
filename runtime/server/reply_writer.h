#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/server/api_call.h"
#include "support/json.h"

namespace vlmc {

// Puts the outputs of one call into the API's JSON. It does no I/O.
class ReplyWriter {
 public:
  ReplyWriter(const ApiCall& call, const ServedModel& model);

  const ReplyFormat& format() const { return format_; }
  bool finished() const { return unfinished_ == 0; }

  // Takes an output that is not an error. In a stream, returns its chunk if it has anything to say.
  std::optional<std::string> Add(Output output);
  // The chunk that follows a stream's choices when usage was asked for.
  std::string UsageChunk();
  // The whole answer to a call that does not stream.
  std::string Body();
  // Its id and token counts, for the log.
  std::string Summary() const;

 private:
  struct Choice {
    std::vector<Output> outputs;  // Not yet written.
    bool begun = false;
    int64_t text_offset = 0;  // Characters in the tokens written.
  };

  Json Envelope(Json choices, bool with_usage);
  Json TakeChoice(int index);
  Json ChatLogprobs(std::span<const Output> outputs) const;
  Json CompletionLogprobs(Choice& choice) const;
  Json ChatLogprob(TokenLogprob entry) const;
  std::string TokenText(int32_t token) const;

  ReplyFormat format_;
  const Tokenizer* tokenizer_;
  Json head_;                       // What every chunk starts with.
  std::vector<MediaReport> media_;  // Until it has been written.
  std::vector<Choice> choices_;
  size_t unfinished_;
  int64_t prompt_tokens_;
  int64_t completion_tokens_ = 0;
};

}  // namespace vlmc
