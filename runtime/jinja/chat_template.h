#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "support/json.h"

namespace vlmc {
namespace jinja {
struct Program;
}

// A Jinja chat template that renders as transformers' `apply_chat_template` does. Immutable, thread-safe and cheap to
// copy.
class ChatTemplate {
 public:
  // Errors start with the line number.
  static absl::StatusOr<ChatTemplate> Parse(std::string_view source);

  // `variables` is an object: messages, add_generation_prompt, bos_token, eos_token, tools and so on. `now` feeds
  // strftime_now. raise_exception(text) becomes an InvalidArgument error with that text.
  absl::StatusOr<std::string> Render(const Json& variables, absl::Time now) const;

 private:
  explicit ChatTemplate(std::shared_ptr<const jinja::Program> program) : program_(std::move(program)) {}

  std::shared_ptr<const jinja::Program> program_;
};

}  // namespace vlmc
