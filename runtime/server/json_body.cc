#include "runtime/server/json_body.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace vlmc {
namespace {

constexpr size_t kExcerptBytes = 200;

class ShapeCheck final : public nlohmann::json_sax<Json> {
 public:
  const absl::Status& status() const { return status_; }

  bool null() override { return true; }
  bool boolean(bool) override { return true; }
  bool number_integer(number_integer_t) override { return true; }
  bool number_unsigned(number_unsigned_t) override { return true; }
  bool number_float(number_float_t, const string_t&) override { return true; }
  bool string(string_t&) override { return true; }
  bool binary(binary_t&) override { return true; }

  bool start_object(size_t) override { return Open(); }
  bool start_array(size_t) override { return Open(); }
  bool end_object() override { return Close(); }
  bool end_array() override { return Close(); }
  bool key(string_t&) override {
    return ++keys_.back() > kMaxObjectKeys ? Fail("has an object of over ", kMaxObjectKeys, " keys") : CountPart();
  }
  bool parse_error(size_t, const std::string&, const Json::exception& error) override {
    return Fail("is not valid JSON: ", Excerpt(error.what()));
  }

 private:
  bool Open() {
    keys_.push_back(0);
    return keys_.size() > kMaxBodyDepth ? Fail("is nested deeper than ", kMaxBodyDepth, " levels") : CountPart();
  }
  bool Close() {
    keys_.pop_back();
    return true;
  }
  bool CountPart() {
    return ++parts_ <= kMaxBodyParts || Fail("has over ", kMaxBodyParts, " keys, objects and arrays");
  }

  template <typename... Parts>
  bool Fail(const Parts&... parts) {
    status_ = Invalid("the body ", parts...);
    return false;
  }

  absl::Status status_;
  std::vector<int> keys_;  // Of each open object or array.
  int parts_ = 0;
};

}  // namespace

absl::StatusOr<Json> ParseBody(std::string_view text) {
  ShapeCheck check;
  if (!Json::sax_parse(text, &check)) return check.status();
  Json body = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!body.is_object()) return InContext("the body", Mismatch("an object", body));
  return body;
}

std::string WriteBody(const Json& body) { return body.dump(-1, ' ', false, Json::error_handler_t::replace); }

std::string Excerpt(std::string_view text) {
  return absl::StrCat(text.substr(0, kExcerptBytes), text.size() > kExcerptBytes ? "..." : "");
}

absl::Status Mismatch(std::string_view wanted, const Json& value) {
  return Invalid("must be ", wanted, ", not ",
                 value.is_structured() ? absl::StrCat("an ", value.type_name()) : Excerpt(WriteBody(value)));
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
