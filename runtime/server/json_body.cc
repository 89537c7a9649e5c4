#include "runtime/server/json_body.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace vlmc {
namespace {

size_t BytesOutsideDataUrls(std::string_view text) {
  constexpr std::string_view kStart = "\"data:";
  size_t bytes = text.size();
  for (size_t at = text.find(kStart); at != std::string_view::npos;) {
    const size_t end = std::min(text.find('"', at + 1), text.size());
    bytes -= end - at;
    at = text.find(kStart, end);
  }
  return bytes;
}

// Clients write whole numbers as 2.0 and 1e6 too.
template <typename T>
absl::Status ReadWholeNumber(const Json& value, double most, std::string_view wanted, T& out) {
  const double number = value.is_number() ? value.get<double>() : std::nan("");
  if (number != std::trunc(number) || std::abs(number) > most) return Mismatch(wanted, value);
  out = static_cast<T>(number);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Json> ParseBody(std::string_view text) {
  if (text.size() > kMaxBodyTextBytes && BytesOutsideDataUrls(text) > kMaxBodyTextBytes) {
    return absl::OutOfRangeError(
        absl::StrCat("the body is over ", kMaxBodyTextBytes, " bytes, not counting data: URLs"));
  }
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
  return ReadWholeNumber(value, std::numeric_limits<int32_t>::max(), "a 32-bit integer", out);
}

absl::Status ReadValue(const Json& value, int64_t& out) {
  return ReadWholeNumber(value, 0x1p53, "an integer of up to 53 bits", out);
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

absl::Status ReadValue(const Json& value, double& out) {
  if (!value.is_number()) return Mismatch("a number", value);
  out = value.get<double>();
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

absl::Status FieldReader::ReadObject(std::string_view name, absl::FunctionRef<absl::Status(FieldReader&)> read) {
  Json object = Take(name);
  if (object.is_null()) return absl::OkStatus();
  if (!object.is_object()) return InField(name, Mismatch("an object", object));
  FieldReader members(std::move(object));
  RETURN_IF_ERROR(InField(name, read(members)));
  return InField(name, members.Finish());
}

absl::Status FieldReader::Finish() const {
  RETURN_IF_ERROR(status_);
  const auto left = std::ranges::find_if_not(object_, &Json::is_null);
  if (left == object_.end()) return absl::OkStatus();
  return InvalidField(Excerpt(left.key()), "this server does not support the field; leave it out");
}

}  // namespace vlmc
