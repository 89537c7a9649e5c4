#include "runtime/server/tool_messages.h"

#include <string>
#include <utility>

#include "runtime/engine/request.h"
#include "runtime/tool_calls/call_ids.h"
#include "support/status.h"

namespace vlmc {
namespace {

absl::Status AdaptId(Json& object, const char* name, const std::string& field, CallFormat format) {
  const auto id = object.find(name);
  if (id == object.end() || !id->is_string()) {
    return InvalidField(absl::StrCat(field, ".", name), "is missing; this model matches results to calls by their ids");
  }
  *id = AcceptedCallId(id->get_ref<const std::string&>(), format);
  return absl::OkStatus();
}

absl::Status AdaptIds(Json& message, const std::string& field, CallFormat format) {
  if (message["role"] == "tool") return AdaptId(message, "tool_call_id", field, format);
  const auto calls = message.find("tool_calls");
  for (size_t index = 0; calls != message.end() && index < calls->size(); ++index) {
    RETURN_IF_ERROR(AdaptId((*calls)[index], "id", absl::StrCat(field, ".tool_calls[", index, "]"), format));
  }
  return absl::OkStatus();
}

// Llama's templates refuse a message with several calls, though the model may write one.
void GiveEachCallAMessage(Json& messages) {
  Json::array_t result;
  for (Json& message : messages) {
    Json::array_t calls;
    if (const auto found = message.find("tool_calls"); found != message.end() && found->size() > 1) {
      calls = std::move(found->get_ref<Json::array_t&>());
      *found = Json::array({std::move(calls.front())});
    }
    result.push_back(std::move(message));
    for (size_t index = 1; index < calls.size(); ++index) {
      result.push_back(
          {{"role", "assistant"}, {"content", ""}, {"tool_calls", Json::array({std::move(calls[index])})}});
    }
  }
  messages = std::move(result);
}

}  // namespace

absl::Status AdaptToolMessages(Json& messages, const ReplySyntax& syntax) {
  if (syntax.calls == CallFormat::kLlama) GiveEachCallAMessage(messages);
  if (!IsMistral(syntax.calls)) return absl::OkStatus();
  for (size_t index = 0; index < messages.size(); ++index) {
    RETURN_IF_ERROR(AdaptIds(messages[index], absl::StrCat("messages[", index, "]"), syntax.calls));
  }
  return absl::OkStatus();
}

}  // namespace vlmc
