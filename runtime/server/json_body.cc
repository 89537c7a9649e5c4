#include "runtime/server/json_body.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace vlmc {
namespace {

constexpr size_t kExcerptBytes = 200;

// Builds a value within the limits. An object is put together when it closes, because one that grows copies all that
// it holds: the library's own builder took a minute over a large array nested in 60 objects.
class BodyBuilder final : public nlohmann::json_sax<Json> {
 public:
  const absl::Status& status() const { return status_; }
  Json TakeResult() { return std::move(open_.front().values.front()); }

  bool null() override { return Add(nullptr); }
  bool boolean(bool value) override { return Add(value); }
  bool number_integer(number_integer_t value) override { return Add(value); }
  bool number_unsigned(number_unsigned_t value) override { return Add(value); }
  bool number_float(number_float_t value, const string_t&) override { return Add(value); }
  bool string(string_t& value) override { return Add(std::move(value)); }
  bool binary(binary_t& value) override { return Add(std::move(value)); }

  bool start_array(size_t) override { return Open(); }
  bool end_array() override { return Add(Close().values); }

  bool start_object(size_t) override { return Open(); }
  bool key(string_t& name) override {
    std::vector<std::string>& keys = open_.back().keys;
    keys.push_back(std::move(name));
    return keys.size() > kMaxObjectKeys ? Fail("has an object of over ", kMaxObjectKeys, " keys") : CountPart();
  }
  bool end_object() override {
    Members members = Close();
    Json::object_t object;
    object.reserve(members.keys.size());
    for (size_t index = 0; index < members.keys.size(); ++index) {
      object[members.keys[index]] = std::move(members.values[index]);
    }
    return Add(std::move(object));
  }

  bool parse_error(size_t, const std::string&, const Json::exception& error) override {
    return Fail("is not valid JSON: ", Excerpt(error.what()));
  }

 private:
  struct Members {
    std::vector<std::string> keys;
    Json::array_t values;
  };

  bool Add(Json value) {
    open_.back().values.push_back(std::move(value));
    return true;
  }
  bool Open() {
    if (open_.size() > kMaxBodyDepth) return Fail("is nested deeper than ", kMaxBodyDepth, " levels");
    open_.emplace_back();
    return CountPart();
  }
  Members Close() {
    Members members = std::move(open_.back());
    open_.pop_back();
    return members;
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
  std::vector<Members> open_ = std::vector<Members>(1);  // The first receives the whole body.
  int parts_ = 0;
};

}  // namespace

absl::StatusOr<Json> ParseBody(std::string_view text) {
  BodyBuilder builder;
  if (!Json::sax_parse(text, &builder)) return builder.status();
  Json body = builder.TakeResult();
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
