#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "plan/program_generated.h"
#include "runtime/engine/request.h"
#include "runtime/jinja/chat_template.h"
#include "runtime/tokenizer/tokenizer.h"
#include "support/json.h"

namespace vlmc {

// Turns text and conversations into prompts, by a plan's tokenizer and chat template. Threads may share it.
class Prompter {
 public:
  static absl::StatusOr<Prompter> Load(const fb::TextModel& model);

  // Null for dummy weights that came without one.
  const Tokenizer* tokenizer() const { return tokenizer_.get(); }
  // NotFound if the checkpoint had no template; any other error is why its template cannot be used.
  const absl::Status& chat_status() const { return template_.status(); }
  // The checkpoint's, for requests to start from.
  const SamplingSettings& sampling_defaults() const { return sampling_defaults_; }

  absl::StatusOr<std::vector<int32_t>> EncodeText(std::string_view text, bool add_special_tokens = true) const;
  // `variables` holds `messages`, and anything else for the template. By default the prompt opens a reply.
  absl::StatusOr<std::vector<int32_t>> EncodeChat(const Json& variables) const;

 private:
  Prompter() = default;

  std::unique_ptr<Tokenizer> tokenizer_;
  absl::StatusOr<ChatTemplate> template_;
  Json template_variables_ = Json::object();
  SamplingSettings sampling_defaults_;
};

}  // namespace vlmc
