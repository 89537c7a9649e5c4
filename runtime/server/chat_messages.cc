#include "runtime/server/chat_messages.h"

#include <string>
#include <utility>

#include "runtime/server/json_body.h"
#include "runtime/server/media_parts.h"

namespace vlmc {
namespace {

// Null if it is absent. Indexing would add the key, and that copies all of the object.
Json Take(Json& object, const char* name) {
  const auto found = object.find(name);
  return found == object.end() ? Json() : std::exchange(*found, nullptr);
}

absl::StatusOr<std::string> ReadRole(const Json& role) {
  if (role == "developer") return "system";  // OpenAI's newer name, which templates do not know.
  if (role == "system" || role == "user" || role == "assistant") return role.get<std::string>();
  return Mismatch("system, developer, user or assistant", role);
}

class MessageReader {
 public:
  MessageReader(const VisualOptions& options, std::vector<MediaLink>& links) : options_(options), links_(links) {}

  absl::StatusOr<Json> Read(Json message, const std::string& field) {
    if (!message.is_object()) return InField(field, Mismatch("an object", message));
    const absl::StatusOr<std::string> role = ReadRole(Take(message, "role"));
    RETURN_IF_ERROR(InField(field + ".role", role.status()));
    for (const char* name : {"tool_calls", "function_call", "audio"}) {
      if (!Take(message, name).empty()) {
        return InvalidField(absl::StrCat(field, ".", name), "is not supported; leave it out");
      }
    }
    Json content = Take(message, "content");
    if (*role == "assistant" && content.is_null()) content = "";

    // Templates test whether a key is there, so empty ones must go.
    Json result = {{"role", *role}, {"content", nullptr}};
    for (const auto& [name, value] : message.items()) {
      if (!value.empty()) result.emplace(name, std::move(value));
    }
    ASSIGN_OR_RETURN(result["content"], ReadContent(std::move(content), field + ".content"));
    return result;
  }

 private:
  absl::StatusOr<Json> ReadContent(Json content, const std::string& field) {
    if (content.is_string()) return content;
    if (!content.is_array()) return InField(field, Mismatch("a string or an array of parts", content));
    for (size_t index = 0; index < content.size(); ++index) {
      ASSIGN_OR_RETURN(content[index], ReadPart(std::move(content[index]), absl::StrCat(field, "[", index, "]")));
    }
    return content;
  }

  absl::StatusOr<Json> ReadPart(Json part, const std::string& field) {
    if (!part.is_object()) return InField(field, Mismatch("an object", part));
    const Json type = part.value("type", Json());
    if (type == "text") {
      Json text = Take(part, "text");
      if (!text.is_string()) return InField(field + ".text", Mismatch("a string", text));
      return Json{{"type", type}, {"text", std::move(text)}};
    }
    if (type != "image_url" && type != "video_url") {
      return InField(field + ".type", Mismatch("text, image_url or video_url", type));
    }
    ASSIGN_OR_RETURN(links_.emplace_back(), ReadMediaPart(std::move(part), field, options_));
    return Json{{"type", type == "image_url" ? "image" : "video"}};
  }

  const VisualOptions& options_;
  std::vector<MediaLink>& links_;
};

}  // namespace

absl::StatusOr<Conversation> ReadMessages(Json messages, const VisualOptions& options) {
  if (!messages.is_array()) return InField("messages", Mismatch("an array", messages));
  if (messages.empty()) return InvalidField("messages", "must hold at least one message");
  std::vector<MediaLink> links;
  MessageReader reader(options, links);
  for (size_t index = 0; index < messages.size(); ++index) {
    ASSIGN_OR_RETURN(messages[index], reader.Read(std::move(messages[index]), absl::StrCat("messages[", index, "]")));
  }
  return Conversation{.messages = std::move(messages), .links = std::move(links)};
}

}  // namespace vlmc
