// The filters of strings and numbers, and those that take any value.
#include <algorithm>
#include <cmath>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "runtime/jinja/builtins.h"
#include "runtime/jinja/format.h"
#include "runtime/jinja/operators.h"
#include "runtime/jinja/printer.h"
#include "runtime/jinja/string_ops.h"

namespace vlmc::jinja {
namespace {

String Input(Call& call) { return ToString(call.context, call.self); }

// An indentation is given as a string or as a number of spaces.
std::string_view Indentation(Context& context, const Value& width) {
  return (width.Is<String>() ? width : Apply(context, Operator::kMultiply, String{" "}, width)).Text();
}

template <Case kCase>
Value InCase(Call& call) {
  return ChangeCase(call.context, Input(call), kCase);
}

Value Default(Call& call) {
  const auto [fallback, boolean] = call.Bind({{"default_value", String{""}}, {"boolean", false}});
  return call.self.Is<Undefined>() || (boolean.IsTrue() && !call.self.IsTrue()) ? fallback : call.self;
}

Value Escape(Call& call) { return EscapeHtml(call.context, Input(call)); }

Value Format(Call& call) {
  const auto [positional, keywords] = call.TakeArguments();
  const Value values = keywords.empty() ? Value(MakeList(call.context, positional, List::Kind::kTuple))
                                        : Value(KeywordsAsDict(call.context, keywords));
  return FormatPercent(call.context, Input(call).text, values);
}

Value Indent(Call& call) {
  const auto [width, first, blank] = call.Bind({{"width", Count(4)}, {"first", false}, {"blank", false}});
  const std::string_view indentation = Indentation(call.context, width);
  // The added line break keeps an empty last line.
  const Value text = Apply(call.context, Operator::kAdd, call.self, String{"\n"});
  const List lines = SplitLines(call.context, text.Text(), /*keep_ends=*/false);
  TextBuilder out(call.context);
  for (size_t i = 0; i < lines.size; ++i) {
    if (i > 0) out.Append("\n");
    if (i == 0 ? first.IsTrue() : blank.IsTrue() || lines[i].IsTrue()) out.Append(indentation);
    out.Append(lines[i].Text());
  }
  return out.Finish();
}

Value ReplaceFilter(Call& call) {
  const auto [from, to, count] = call.Bind({{"old"}, {"new"}, {"count", None{}}});
  return Replace(call.context, Input(call).text, ToString(call.context, from).text, ToString(call.context, to).text,
                 count.Is<None>() ? -1 : count.Integer());
}

Value Trim(Call& call) { return Strip(call.context, Input(call), call.Bind({{"chars", None{}}})[0], Side::kBoth); }

// transformers' own, not Jinja's.
Value Tojson(Call& call) {
  const auto [ensure_ascii, indent, separators, sort_keys] =
      call.Bind({{"ensure_ascii", false}, {"indent", None{}}, {"separators", None{}}, {"sort_keys", false}});
  JsonStyle style{.ensure_ascii = ensure_ascii.IsTrue(), .sort_keys = sort_keys.IsTrue()};
  if (!indent.Is<None>()) {
    style.indent = Indentation(call.context, indent);
    style.item_separator = ",";
  }
  if (!separators.Is<None>()) {
    const List pair = Iterate(call.context, separators);
    if (pair.size != 2) Fail("expected 2 separators, found ", pair.size);
    style.item_separator = pair[0].Text();
    style.key_separator = pair[1].Text();
  }
  return ToJson(call.context, call.self, style);
}

std::optional<double> ToFloat(Call& call) {
  call.self.RequireDefined();
  if (!call.self.Is<String>()) return call.self.AsNumber();
  call.context.Step(call.self.Text().size());
  double number = 0;
  return absl::SimpleAtod(call.self.Text(), &number) ? std::optional(number) : std::nullopt;
}

Value Float(Call& call) {
  const auto [fallback] = call.Bind({{"default", 0.0}});
  const std::optional<double> number = ToFloat(call);
  return number ? *number : fallback;
}

Value Int(Call& call) {
  const auto [fallback] = call.Bind({{"default", Count(0)}});
  if (const auto integer = call.self.AsInteger()) return *integer;
  const std::optional<double> number = ToFloat(call);
  if (int64_t exact = 0; call.self.Is<String>() && absl::SimpleAtoi(call.self.Text(), &exact)) return exact;
  if (!number || !std::isfinite(*number)) return fallback;
  if (std::abs(*number) >= 0x1p63) Fail("an integer does not fit in 64 bits");
  return static_cast<int64_t>(*number);
}

Value Abs(Call& call) {
  if (call.self.AsInteger()) return call.self.Integer() < 0 ? Negate(call.self) : call.self.Integer();
  return std::abs(call.self.Number());
}

Value Round(Call& call) {
  const auto [precision, method] = call.Bind({{"precision", Count(0)}, {"method", String{"common"}}});
  constexpr int64_t kMaxDigits = 300;
  const int64_t digits = precision.Integer();
  if (digits < 0 || digits > kMaxDigits) Fail("expected a precision from 0 to ", kMaxDigits, ", found ", digits);
  const double number = call.self.Number();
  const double scale = std::pow(10.0, static_cast<double>(digits));
  // Adding zero drops the sign of -0.0, as Python's detour through an integer does.
  if (method.Text() == "ceil") return std::ceil(number * scale) / scale + 0.0;
  if (method.Text() == "floor") return std::floor(number * scale) / scale + 0.0;
  if (method.Text() != "common") Fail("expected the method common, ceil or floor, found '", method.Text(), "'");
  if (const auto integer = call.self.AsInteger()) return *integer;
  // Printing rounds the exact binary value, ties to even, as Python does.
  double rounded = 0;
  return absl::SimpleAtod(absl::StrFormat("%.*f", digits, number), &rounded) ? rounded : number;
}

constexpr NamedBuiltin kScalarFilters[] = {
    {"abs", Abs},
    {"capitalize", InCase<Case::kCapitalized>},
    {"d", Default},
    {"default", Default},
    {"e", Escape},
    {"escape", Escape},
    {"float", Float},
    {"format", Format},
    {"indent", Indent},
    {"int", Int},
    {"lower", InCase<Case::kLower>},
    {"replace", ReplaceFilter},
    {"round", Round},
    {"safe", [](Call& call) -> Value { return String{.text = Input(call).text, .safe = true}; }},
    {"string", [](Call& call) -> Value { return Input(call); }},
    {"title", InCase<Case::kTitleFilter>},
    {"tojson", Tojson},
    {"trim", Trim},
    {"upper", InCase<Case::kUpper>},
};

}  // namespace

BuiltinTable ScalarFilters() { return kScalarFilters; }

}  // namespace vlmc::jinja
