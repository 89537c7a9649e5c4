#include "runtime/jinja/printer.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <numeric>

#include "absl/strings/str_format.h"
#include "runtime/jinja/text.h"

namespace vlmc::jinja {
namespace {

// The shortest digits that read back as `value`, with an exponent where Python has one.
std::string FloatRepr(double value) {
  if (std::isnan(value)) return "nan";
  if (std::isinf(value)) return value < 0 ? "-inf" : "inf";
  const bool fixed = value == 0 || (std::abs(value) >= 1e-4 && std::abs(value) < 1e16);
  const auto format = fixed ? std::chars_format::fixed : std::chars_format::scientific;
  char digits[32];
  std::string text(digits, std::to_chars(digits, std::end(digits), value, format).ptr);
  if (fixed && !text.contains('.')) text += ".0";
  return text;
}

std::string ScalarRepr(const Value& value) {
  if (const auto* boolean = value.If<bool>()) return *boolean ? "True" : "False";
  if (const auto* integer = value.If<int64_t>()) return absl::StrCat(*integer);
  if (const auto* large = value.If<uint64_t>()) return absl::StrCat(*large);
  if (const auto* real = value.If<double>()) return FloatRepr(*real);
  if (value.Is<None>()) return "None";
  if (value.Is<Undefined>()) return "Undefined";
  // Python prints a memory address for most of the rest, which no prompt can depend on.
  return absl::StrCat("<", value.TypeName(), ">");
}

// `escape` returns the replacement of a character outside printable ASCII, or nothing to keep it.
template <typename Escape>
void WriteQuoted(TextBuilder& out, std::string_view text, std::string_view quote, Escape escape) {
  const auto is_plain = [&](char byte) { return byte >= ' ' && byte <= '~' && byte != '\\' && byte != quote[0]; };
  out.Append(quote);
  while (true) {
    const size_t plain = std::ranges::find_if_not(text, is_plain) - text.begin();
    out.Append(text.substr(0, plain));
    text.remove_prefix(plain);
    if (text.empty()) break;
    const Character character = TakeFirst(text);
    if (const size_t index = std::string_view("\n\r\t").find(character.bytes[0]); index != std::string_view::npos) {
      out.Append(std::string{'\\', "nrt"[index]});
    } else if (character.bytes[0] == '\\' || character.bytes[0] == quote[0]) {
      out.Append("\\");
      out.Append(character.bytes);
    } else {
      const std::string escaped = escape(static_cast<uint32_t>(character.code));
      out.Append(escaped.empty() ? character.bytes : escaped);
    }
  }
  out.Append(quote);
}

void WriteStringRepr(TextBuilder& out, std::string_view text) {
  const bool use_double = text.contains('\'') && !text.contains('"');
  WriteQuoted(out, text, use_double ? "\"" : "'", [](uint32_t code) {
    if (IsPrintable(code)) return std::string();
    if (code < 0x100) return absl::StrFormat("\\x%02x", code);
    return code < 0x10000 ? absl::StrFormat("\\u%04x", code) : absl::StrFormat("\\U%08x", code);
  });
}

void WriteRepr(Context& context, TextBuilder& out, const Value& value) {
  const Context::Level level(context);
  if (value.Is<String>()) {
    WriteStringRepr(out, value.Text());
  } else if (const auto* list = value.If<List>(); list != nullptr && list->kind != List::Kind::kGenerator) {
    const bool is_tuple = list->kind == List::Kind::kTuple;
    out.Append(is_tuple ? "(" : "[");
    for (size_t i = 0; i < list->size; ++i) {
      if (i > 0) out.Append(", ");
      WriteRepr(context, out, (*list)[i]);
    }
    if (is_tuple && list->size == 1) out.Append(",");
    out.Append(is_tuple ? ")" : "]");
  } else if (const auto* dict = value.If<Dict>()) {
    out.Append("{");
    for (size_t i = 0; i < dict->size; ++i) {
      if (i > 0) out.Append(", ");
      WriteRepr(context, out, dict->keys[i]);
      out.Append(": ");
      WriteRepr(context, out, dict->values[i]);
    }
    out.Append("}");
  } else {
    out.Append(ScalarRepr(value));
  }
}

std::string ScalarJson(const Value& value) {
  if (value.Is<None>()) return "null";
  if (const auto* boolean = value.If<bool>()) return *boolean ? "true" : "false";
  const std::optional<double> number = value.AsNumber();
  if (!number) value.FailExpecting("a value that JSON can hold");
  if (std::isnan(*number)) return "NaN";
  if (std::isinf(*number)) return *number < 0 ? "-Infinity" : "Infinity";
  return ScalarRepr(value);
}

class JsonWriter {
 public:
  JsonWriter(Context& context, const JsonStyle& style, TextBuilder& out)
      : context_(context), style_(style), out_(out) {}

  void Write(const Value& value) {
    const Context::Level level(context_);
    if (value.Is<String>()) {
      WriteString(value.Text());
    } else if (const auto* list = value.If<List>(); list != nullptr && list->kind != List::Kind::kGenerator) {
      WriteItems("[", "]", list->size, [&](size_t i) { Write((*list)[i]); });
    } else if (const auto* dict = value.If<Dict>()) {
      WriteDict(*dict);
    } else {
      out_.Append(ScalarJson(value));
    }
  }

 private:
  void WriteString(std::string_view text) {
    WriteQuoted(out_, text, "\"", [&](uint32_t code) -> std::string {
      if (code == '\b') return "\\b";
      if (code == '\f') return "\\f";
      if (code == kMalformed || (code >= ' ' && !style_.ensure_ascii)) return "";
      if (code < 0x10000) return absl::StrFormat("\\u%04x", code);
      return absl::StrFormat("\\u%04x\\u%04x", 0xD800 + ((code - 0x10000) >> 10), 0xDC00 + (code & 0x3FF));
    });
  }

  void WriteDict(const Dict& dict) {
    std::vector<size_t> order(dict.size);
    std::iota(order.begin(), order.end(), 0);
    if (style_.sort_keys) {
      std::ranges::stable_sort(
          order, [&](size_t a, size_t b) { return std::is_lt(Compare(context_, dict.keys[a], dict.keys[b])); });
    }
    WriteItems("{", "}", dict.size, [&](size_t i) {
      const Value& key = dict.keys[order[i]];
      WriteString(key.Is<String>() ? key.Text() : std::string_view(ScalarJson(key)));
      out_.Append(style_.key_separator);
      Write(dict.values[order[i]]);
    });
  }

  template <typename WriteItem>
  void WriteItems(std::string_view opening, std::string_view closing, size_t count, WriteItem write_item) {
    out_.Append(opening);
    ++depth_;
    for (size_t i = 0; i < count; ++i) {
      if (i > 0) out_.Append(style_.item_separator);
      BreakLine();
      write_item(i);
    }
    --depth_;
    if (count > 0) BreakLine();
    out_.Append(closing);
  }

  void BreakLine() {
    if (!style_.indent) return;
    out_.Append("\n");
    out_.Repeat(*style_.indent, depth_);
  }

  Context& context_;
  const JsonStyle& style_;
  TextBuilder& out_;
  int depth_ = 0;
};

}  // namespace

String ToString(Context& context, const Value& value) {
  if (const auto* string = value.If<String>()) return *string;
  return value.Is<Undefined>() ? String{""} : ToRepr(context, value);
}

String ToRepr(Context& context, const Value& value) {
  TextBuilder out(context);
  WriteRepr(context, out, value);
  return out.Finish();
}

String ToJson(Context& context, const Value& value, const JsonStyle& style) {
  TextBuilder out(context);
  JsonWriter(context, style, out).Write(value);
  return out.Finish();
}

}  // namespace vlmc::jinja
