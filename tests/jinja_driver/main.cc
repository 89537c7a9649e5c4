// Renders chat templates for the tests that compare them with transformers. Each line of stdin is a JSON object with
// `template`, `variables` and `now` (Unix seconds). Each line of stdout has `text`, `parse_error` or `render_error`.
#include <iostream>
#include <string>

#include "runtime/jinja/chat_template.h"
#include "support/log.h"

namespace {

vlmc::Json Answer(const vlmc::Json& request) {
  const auto chat_template = vlmc::ChatTemplate::Parse(request.at("template").get<std::string>());
  if (!chat_template.ok()) return {{"parse_error", chat_template.status().message()}};
  const auto text = chat_template->Render(request.at("variables"), absl::FromUnixSeconds(request.at("now")));
  if (!text.ok()) return {{"render_error", text.status().message()}};
  return {{"text", *text}};
}

}  // namespace

int main() try {
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << Answer(vlmc::Json::parse(line)) << '\n' << std::flush;
  }
  return 0;
} catch (const std::exception& error) {
  vlmc::Log(error.what());
  return 1;
}
