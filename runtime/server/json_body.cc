#include "runtime/server/json_body.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace vlmc {

absl::StatusOr<Json> ParseBody(std::string_view text) {
  absl::StatusOr<Json> body = ParseJson(text, kBodyLimits);
  RETURN_IF_ERROR(InContext("the body", body.status()));
  if (!body->is_object()) return InContext("the body", Mismatch("an object", *body));
  return body;
}

absl::Status Mismatch(std::string_view wanted, const Json& value) {
  return Invalid("must be ", wanted, ", not ",
                 value.is_structured() ? absl::StrCat("an ", value.type_name()) : Excerpt(WriteJson(value)));
}

absl::Status ReadValue(const Json& value, bool& out) {
  if (!value.is_boolean()) return Mismatch("true or false", value);
  out = value.get<bool>();
  return absl::OkStatus();
}

absl::Status ReadValue(const Json& value, int32_t& out) {
  const double number = value.is_number() ? value.get<double>() : std::nan("");
  if (number != std::trunc(number) || std::abs(number) > std::numeric_limits<int32_t>::max()) {
    return Mismatch("a 32-bit integer", value);
  }
  out = static_cast<int32_t>(number);
  return absl::OkStatus();
}

absl::Status ReadValue(const Json& value, uint64_t& out) {
  if (!value.is_number_integer()) return Mismatch("a 64-bit integer", value);
  out = value.get<uint64_t>();
  return absl::OkStatus();
}

absl::Status ReadValue(const Json& value, float& out) {
  if (!value.is_number() || std::abs(value.get<double>()) > std::numeric_limits<float>::max()) {
    return Mismatch("a 32-bit number", value);
  }
  out = value.get<float>();
  return absl::OkStatus();
}

absl::Status ReadValue(const Json& value, std::string& out) {
  if (!value.is_string()) return Mismatch("a string", value);
  out = value.get<std::string>();
  return absl::OkStatus();
}

Json FieldReader::Take(std::string_view name) {
  const auto found = object_.find(name);
  return found == object_.end() ? Json() : std::exchange(*found, nullptr);
}

absl::Status FieldReader::Finish() const {
  RETURN_IF_ERROR(status_);
  const auto left = std::ranges::find_if_not(object_, &Json::is_null);
  if (left == object_.end()) return absl::OkStatus();
  return InvalidField(Excerpt(left.key()), "this server does not support the field; leave it out");
}

}  // namespace vlmc
