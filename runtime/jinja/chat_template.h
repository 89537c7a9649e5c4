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
// copy. Its limits are in limits.h.
class ChatTemplate {
 public:
  // Errors are InvalidArgument and name the line. As in Jinja, an unknown filter or test directly under an `if` is
  // refused only when a rendering reaches it.
  static absl::StatusOr<ChatTemplate> Parse(std::string_view source);

  // `variables` is an object: messages, add_generation_prompt, bos_token, eos_token, tools and so on. As in
  // transformers, `tools` and `documents` default to none and `add_generation_prompt` to false. `now` feeds
  // strftime_now, in local time. Errors are InvalidArgument: raise_exception(text) gives that text alone, and others
  // name the line.
  absl::StatusOr<std::string> Render(const Json& variables, absl::Time now) const;

 private:
  explicit ChatTemplate(std::shared_ptr<const jinja::Program> program) : program_(std::move(program)) {}

  std::shared_ptr<const jinja::Program> program_;
};

}  // namespace vlmc
