#include "runtime/jinja/format.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "runtime/jinja/printer.h"

namespace vlmc::jinja {
namespace {

constexpr size_t kNotFound = std::string_view::npos;
constexpr std::string_view kNumberOptions = "+- 0123456789.";

// `spec` is printf's, without the percent sign.
std::string FormatNumber(std::string_view spec, const Value& value) {
  const auto is_one_of = [&](std::string_view types) { return types.find(spec.back()) != kNotFound; };
  // This keeps widths and precisions below a million.
  constexpr size_t kMaxSpec = 7;
  std::string text;
  if (spec.size() <= kMaxSpec && spec.find_first_not_of(kNumberOptions) == spec.size() - 1) {
    const std::string pattern = absl::StrCat("%", spec);
    const absl::UntypedFormatSpec format(pattern);
    if (is_one_of("dixXo") && absl::FormatUntyped(&text, format, {absl::FormatArg(value.Integer())})) return text;
    if (is_one_of("feEgG") && absl::FormatUntyped(&text, format, {absl::FormatArg(value.Number())})) return text;
  }
  Fail("unsupported format '", spec, "'");
}

Value Positional(const List& values, size_t index) {
  if (index >= values.size) Fail("the format has more fields than the ", values.size, " values given");
  return values[index];
}

Value Named(Context& context, const Dict& values, std::string_view name) {
  const Value* value = FindKey(context, values, String{name});
  if (value == nullptr) Fail("no value is given for the format field '", name, "'");
  return *value;
}

// Removes and returns the text before the first of `stops`, which must occur.
std::string_view TakeUntil(std::string_view& pattern, std::string_view stops) {
  const size_t end = pattern.find_first_of(stops);
  if (end == kNotFound) Fail("the format ends within a field");
  const std::string_view taken = pattern.substr(0, end);
  pattern.remove_prefix(end);
  return taken;
}

}  // namespace

Value FormatPercent(Context& context, std::string_view pattern, const Value& values) {
  const bool is_tuple = values.Is<List>() && values.If<List>()->kind == List::Kind::kTuple;
  const List positional = is_tuple ? *values.If<List>() : MakeTuple(context, {values});
  size_t used = 0;
  TextBuilder out(context);
  while (pattern.find('%') != kNotFound) {
    context.Step();
    out.Append(TakeUntil(pattern, "%"));
    pattern.remove_prefix(1);
    if (absl::ConsumePrefix(&pattern, "%")) {
      out.Append("%");
      continue;
    }
    Value value;
    if (absl::ConsumePrefix(&pattern, "(")) {
      value = Named(context, values.Mapping(), TakeUntil(pattern, ")"));
      pattern.remove_prefix(1);
    } else {
      value = Positional(positional, used++);
    }
    const size_t type = pattern.find_first_not_of(kNumberOptions);
    if (type == kNotFound) Fail("the format ends within a field");
    const std::string_view spec = pattern.substr(0, type + 1);
    pattern.remove_prefix(spec.size());
    if (spec == "s" || spec == "r") {
      out.Append((spec == "s" ? ToString(context, value) : ToRepr(context, value)).text);
    } else {
      out.Append(FormatNumber(spec, value));
    }
  }
  if (used < positional.size && !values.Is<Dict>()) Fail("the format has fewer fields than the values given");
  out.Append(pattern);
  return out.Finish();
}

Value FormatBraces(Context& context, std::string_view pattern, const List& positional, const Dict& keywords) {
  size_t used = 0;
  TextBuilder out(context);
  while (pattern.find_first_of("{}") != kNotFound) {
    context.Step();
    out.Append(TakeUntil(pattern, "{}"));
    if (pattern.starts_with("{{") || pattern.starts_with("}}")) {
      out.Append(pattern.substr(0, 1));
      pattern.remove_prefix(2);
      continue;
    }
    if (!absl::ConsumePrefix(&pattern, "{")) Fail("the format has a single '}'; write '}}'");
    const std::string_view name = TakeUntil(pattern, "!:}");
    size_t index = name.empty() ? used++ : 0;
    const Value value =
        name.empty() || absl::SimpleAtoi(name, &index) ? Positional(positional, index) : Named(context, keywords, name);
    const std::string_view spec = absl::StripPrefix(TakeUntil(pattern, "}"), ":");
    pattern.remove_prefix(1);
    if (spec.empty() || spec == "s" || spec == "!s" || spec == "!r") {
      out.Append((spec == "!r" ? ToRepr(context, value) : ToString(context, value)).text);
    } else {
      out.Append(FormatNumber(spec, value));
    }
  }
  out.Append(pattern);
  return out.Finish();
}

}  // namespace vlmc::jinja
