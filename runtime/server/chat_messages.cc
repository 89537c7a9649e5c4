#include "runtime/server/chat_messages.h"

#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "runtime/server/json_body.h"

namespace vlmc {
namespace {

absl::StatusOr<std::string> ReadRole(const Json& role) {
  if (role == "developer") return "system";  // OpenAI's newer name, which templates do not know.
  if (role == "system" || role == "user" || role == "assistant") return role.get<std::string>();
  return Mismatch("system, developer, user or assistant", role);
}

absl::StatusOr<std::string> ReadContent(Json content, const std::string& field) {
  if (content.is_string()) return std::move(content.get_ref<std::string&>());
  if (!content.is_array()) return InField(field, Mismatch("a string or an array of parts", content));
  std::vector<std::string> texts;
  for (Json& part : content) {
    const std::string where = absl::StrCat(field, "[", texts.size(), "]");
    if (!part.is_object()) return InField(where, Mismatch("an object", part));
    if (part["type"] != "text") {
      return InField(where + ".type", Mismatch("\"text\", since this server takes no other media", part["type"]));
    }
    RETURN_IF_ERROR(InField(where + ".text", ReadValue(part["text"], texts.emplace_back())));
  }
  return absl::StrJoin(texts, "\n");
}

absl::StatusOr<Json> ReadMessage(Json message, const std::string& field) {
  if (!message.is_object()) return InField(field, Mismatch("an object", message));
  const absl::StatusOr<std::string> role = ReadRole(message["role"]);
  RETURN_IF_ERROR(InField(field + ".role", role.status()));
  for (const char* name : {"tool_calls", "function_call", "audio"}) {
    if (!message[name].empty()) return InvalidField(absl::StrCat(field, ".", name), "is not supported; leave it out");
  }
  if (*role == "assistant" && message["content"].is_null()) message["content"] = "";
  ASSIGN_OR_RETURN(std::string content, ReadContent(std::move(message["content"]), field + ".content"));

  // Templates test whether a key is there, so empty ones must go.
  Json result = {{"role", *role}, {"content", std::move(content)}};
  for (const auto& [name, value] : message.items()) {
    if (!value.empty()) result.emplace(name, std::move(value));
  }
  return result;
}

}  // namespace

absl::StatusOr<Json> ReadMessages(Json messages) {
  if (!messages.is_array()) return InField("messages", Mismatch("an array", messages));
  if (messages.empty()) return InvalidField("messages", "must hold at least one message");
  for (size_t index = 0; index < messages.size(); ++index) {
    ASSIGN_OR_RETURN(messages[index], ReadMessage(std::move(messages[index]), absl::StrCat("messages[", index, "]")));
  }
  return messages;
}

}  // namespace vlmc
