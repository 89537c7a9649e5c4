#include "support/json.h"

#include <deque>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "support/status.h"

namespace vlmc {
namespace {

constexpr size_t kExcerptBytes = 200;

// The library reads text a character at a time, which for an image in base64 takes as long as decoding the image. So
// long strings that need no unescaping are cut out beforehand.
constexpr size_t kLongStringBytes = 4096;

struct LongString {
  size_t number;  // Among the text's keys and strings.
  std::string_view text;
};

// Printable ASCII without escapes. It has no early exit, so that it is vectorized.
bool IsPlain(std::string_view text) {
  uint8_t odd = 0;
  for (const char character : text) {
    odd |= static_cast<uint8_t>(static_cast<int8_t>(character) < ' ') | static_cast<uint8_t>(character == '\\');
  }
  return odd == 0;
}

// Where the string that opens at `quote` closes, or npos.
size_t ClosingQuote(std::string_view text, size_t quote) {
  do {
    quote = text.find('"', quote + 1);
  } while (quote != std::string_view::npos && (quote - text.find_last_not_of('\\', quote - 1)) % 2 == 0);
  return quote;
}

// Returns the text with those strings emptied, if there are any.
std::string CutLongStrings(std::string_view text, std::deque<LongString>& cut) {
  std::string rest;
  size_t copied = 0;
  for (size_t number = 0, open = text.find('"'); open != std::string_view::npos; ++number) {
    const size_t close = ClosingQuote(text, open);
    if (close == std::string_view::npos) break;
    const std::string_view content = text.substr(open + 1, close - open - 1);
    if (content.size() >= kLongStringBytes && IsPlain(content)) {
      cut.push_back({.number = number, .text = content});
      rest += text.substr(copied, open + 1 - copied);
      copied = close;
    }
    open = text.find('"', close + 1);
  }
  if (!cut.empty()) rest += text.substr(copied);
  return rest;
}

// Puts an object together when it closes. The library's own builder searches the object for each key, and copies all
// that it holds each time that it grows.
class Builder final : public nlohmann::json_sax<Json> {
 public:
  explicit Builder(const JsonLimits& limits, std::deque<LongString> cut = {}) : limits_(limits), cut_(std::move(cut)) {}

  const absl::Status& status() const { return status_; }
  Json TakeResult() { return std::move(open_.front().values.front()); }

  bool null() override { return Add(nullptr); }
  bool boolean(bool value) override { return Add(value); }
  bool number_integer(number_integer_t value) override { return Add(value); }
  bool number_unsigned(number_unsigned_t value) override { return Add(value); }
  bool number_float(number_float_t value, const string_t&) override { return Add(value); }
  bool string(string_t& value) override { return Add(Restore(value)); }
  bool binary(binary_t& value) override { return Add(std::move(value)); }

  bool start_array(size_t) override { return Open(); }
  bool end_array() override { return Add(Close().values); }

  bool start_object(size_t) override { return Open(); }
  bool key(string_t& name) override {
    std::vector<std::string>& keys = open_.back().keys;
    keys.push_back(Restore(name));
    if (keys.size() <= limits_.object_keys) return CountPart();
    return Fail(Invalid("has an object of over ", limits_.object_keys, " keys"));
  }
  bool end_object() override {
    Members members = Close();
    // The map is a vector of pairs, whose own `emplace_back` does not search.
    Json::object_t object;
    object.reserve(members.keys.size());
    absl::flat_hash_map<std::string_view, Json*> values(members.keys.size());
    for (size_t index = 0; index < members.keys.size(); ++index) {
      Json*& value = values[members.keys[index]];
      if (value == nullptr) value = &object.emplace_back(members.keys[index], nullptr).second;
      *value = std::move(members.values[index]);
    }
    return Add(std::move(object));
  }

  bool parse_error(size_t, const std::string&, const Json::exception& error) override {
    return Fail(JsonSyntaxError(error));
  }

 private:
  struct Members {
    std::vector<std::string> keys;
    Json::array_t values;
  };

  std::string Restore(std::string& parsed) {
    const size_t number = strings_++;
    if (cut_.empty() || cut_.front().number != number) return std::move(parsed);
    std::string text(cut_.front().text);
    cut_.pop_front();
    return text;
  }
  bool Add(Json value) {
    open_.back().values.push_back(std::move(value));
    return true;
  }
  bool Open() {
    if (open_.size() > limits_.depth) return Fail(Invalid("nested deeper than ", limits_.depth, " levels"));
    open_.emplace_back();
    return CountPart();
  }
  Members Close() {
    Members members = std::move(open_.back());
    open_.pop_back();
    return members;
  }
  bool CountPart() {
    return ++parts_ <= limits_.parts || Fail(Invalid("has over ", limits_.parts, " keys, objects and arrays"));
  }
  bool Fail(absl::Status error) {
    status_ = std::move(error);
    return false;
  }

  JsonLimits limits_;
  std::deque<LongString> cut_;
  size_t strings_ = 0;
  absl::Status status_;
  std::vector<Members> open_ = std::vector<Members>(1);  // The first receives the whole value.
  size_t parts_ = 0;
};

}  // namespace

absl::StatusOr<Json> ParseJson(std::string_view text, const JsonLimits& limits) {
  std::deque<LongString> cut;
  if (const std::string rest = CutLongStrings(text, cut); !cut.empty()) {
    // On a failure the whole text is read, so that the error has the right line and column.
    if (Builder builder(limits, std::move(cut)); Json::sax_parse(rest, &builder)) return builder.TakeResult();
  }
  Builder builder(limits);
  if (!Json::sax_parse(text, &builder)) return builder.status();
  return builder.TakeResult();
}

absl::Status JsonSyntaxError(const Json::exception& error) {
  // The text starts with an id, "[json.exception.parse_error.101] ", and can end with a token of any length.
  const std::string_view text = error.what();
  return Invalid("not valid JSON: ", Excerpt(text.substr(text.find(' ') + 1)));
}

std::string WriteJson(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

std::string Excerpt(std::string_view text) {
  return absl::StrCat(text.substr(0, kExcerptBytes), text.size() > kExcerptBytes ? "..." : "");
}

}  // namespace vlmc
