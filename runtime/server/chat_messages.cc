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
  if (role == "system" || role == "user" || role == "assistant" || role == "tool") return role.get<std::string>();
  return Mismatch("system, developer, user, assistant or tool", role);
}

// Leaves `out` alone if the member is absent.
absl::Status TakeText(Json& object, const char* name, const std::string& field, Json& out) {
  Json text = Take(object, name);
  if (text.is_null()) return absl::OkStatus();
  if (!text.is_string()) return InField(absl::StrCat(field, ".", name), Mismatch("a string", text));
  out = std::move(text);
  return absl::OkStatus();
}

// Templates take an object where the API has its text. A model's flawed arguments come back too, and stay text.
absl::StatusOr<Json> ReadArguments(Json arguments) {
  if (arguments.is_null() || arguments == Json("")) return Json::object();
  if (arguments.is_object()) return arguments;
  if (!arguments.is_string()) return Mismatch("a string of JSON", arguments);
  absl::StatusOr<Json> parsed = ParseJson(arguments.get_ref<const std::string&>(), kBodyLimits);
  if (parsed.ok() && parsed->is_object()) return parsed;
  return arguments;
}

// Templates print `function` whole, so it gets only the keys that models write, in their order.
absl::StatusOr<Json> ReadToolCall(Json call, const std::string& field) {
  if (!call.is_object()) return InField(field, Mismatch("an object", call));
  if (const Json type = Take(call, "type"); !type.is_null() && type != "function") {
    return InField(field + ".type", Mismatch("function", type));
  }
  Json id;
  RETURN_IF_ERROR(TakeText(call, "id", field, id));
  Json function = Take(call, "function");
  if (!function.is_object()) return InField(field + ".function", Mismatch("an object", function));
  Json name = Take(function, "name");
  if (!name.is_string()) return InField(field + ".function.name", Mismatch("a string", name));
  absl::StatusOr<Json> arguments = ReadArguments(Take(function, "arguments"));
  RETURN_IF_ERROR(InField(field + ".function.arguments", arguments.status()));

  Json result = id.is_null() ? Json::object() : Json{{"id", std::move(id)}};
  result["type"] = "function";
  result["function"]["name"] = std::move(name);
  result["function"]["arguments"] = *std::move(arguments);
  return result;
}

absl::StatusOr<Json> ReadToolCalls(Json calls, const std::string& field) {
  if (!calls.is_null() && !calls.is_array()) return InField(field, Mismatch("an array", calls));
  for (size_t index = 0; index < calls.size(); ++index) {
    ASSIGN_OR_RETURN(calls[index], ReadToolCall(std::move(calls[index]), absl::StrCat(field, "[", index, "]")));
  }
  return calls;
}

class MessageReader {
 public:
  MessageReader(const VisualOptions& options, std::vector<MediaLink>& links) : options_(options), links_(links) {}

  absl::StatusOr<Json> Read(Json message, const std::string& field) {
    if (!message.is_object()) return InField(field, Mismatch("an object", message));
    const absl::StatusOr<std::string> role = ReadRole(Take(message, "role"));
    RETURN_IF_ERROR(InField(field + ".role", role.status()));
    for (const char* name : {"function_call", "audio"}) {
      if (!Take(message, name).empty()) {
        return InvalidField(absl::StrCat(field, ".", name), "is not supported; leave it out");
      }
    }
    Json reasoning;
    Json call_id;
    RETURN_IF_ERROR(TakeText(message, "reasoning_content", field, reasoning));
    RETURN_IF_ERROR(TakeText(message, "reasoning", field, reasoning));
    RETURN_IF_ERROR(TakeText(message, "tool_call_id", field, call_id));
    ASSIGN_OR_RETURN(Json calls, ReadToolCalls(Take(message, "tool_calls"), field + ".tool_calls"));
    Json content = Take(message, "content");
    if ((*role == "assistant" || *role == "tool") && content.is_null()) content = "";
    ASSIGN_OR_RETURN(content, ReadContent(std::move(content), field + ".content"));

    // Growing would copy the values, and `emplace` would search the keys.
    Json::object_t result;
    result.reserve(message.size() + 2);  // It may have lacked its content, and one name of its reasoning.
    const auto add = [&](const std::string& name, Json value) {
      if (!value.empty()) result.emplace_back(name, std::move(value));  // Templates test whether a key is there.
    };
    result.emplace_back("role", *role);
    result.emplace_back("content", std::move(content));
    // Clients and templates each use either name.
    add("reasoning", reasoning);
    add("reasoning_content", std::move(reasoning));
    add("tool_calls", std::move(calls));
    add("tool_call_id", std::move(call_id));
    for (auto& [name, value] : message.get_ref<Json::object_t&>()) add(name, std::move(value));
    return Json(std::move(result));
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
