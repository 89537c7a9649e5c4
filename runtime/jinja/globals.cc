// The functions that every template can call.
#include "absl/numeric/int128.h"
#include "runtime/jinja/builtins.h"
#include "runtime/jinja/printer.h"

namespace vlmc::jinja {
namespace {

Value Range(Call& call) {
  const auto [first, second, stride] = call.Bind({{"start"}, {"stop", None{}}, {"step", Count(1)}});
  const int64_t start = second.Is<None>() ? 0 : first.Integer();
  const int64_t stop = (second.Is<None>() ? first : second).Integer();
  const int64_t step = stride.Integer();
  if (step == 0) Fail("the step of a range cannot be zero");
  const absl::int128 span = absl::int128(stop) - start;
  const absl::int128 count = (span + step + (step > 0 ? -1 : 1)) / step;
  if (count <= 0) return List{};
  if (count > kMaxRangeItems) Fail("the range has more than the limit of ", kMaxRangeItems, " items");
  if (span > INT64_MAX || span < -INT64_MAX) Fail("the span of the range does not fit in 64 bits");
  return List{.size = static_cast<uint32_t>(count), .start = start, .step = step};
}

Value MakeDict(Call& call) {
  const auto [positional, keywords] = call.TakeArguments();
  if (positional.size() > 1) Fail("expected one mapping or list of pairs, found ", positional.size(), " arguments");
  DictBuilder dict(call.context);
  for (const Value& source : positional) {
    for (const Value entry :
         source.Is<Dict>() ? Pairs(call.context, source.Mapping()) : Iterate(call.context, source)) {
      const List pair = Iterate(call.context, entry);
      if (pair.size != 2) Fail("expected a key and a value, found ", pair.size, " items");
      dict.Set(pair[0], pair[1]);
    }
  }
  for (const auto& [name, value] : keywords) dict.Set(String{name}, value);
  return dict.Finish();
}

Value MakeNamespace(Call& call) {
  const Dict attributes = MakeDict(call).Mapping();
  Namespace* space = call.context.New(Namespace{});
  for (size_t i = 0; i < attributes.size; ++i) {
    space->Set(call.context, attributes.keys[i].Text(), attributes.values[i]);
  }
  return space;
}

Value RaiseException(Call& call) {
  const auto [message] = call.Bind({{"message"}});
  throw Refusal(std::string(ToString(call.context, message).text));
}

Value StrftimeNow(Call& call) {
  const auto [format] = call.Bind({{"format"}});
  call.context.Step(format.Text().size());
  return MakeString(call.context, absl::FormatTime(format.Text(), call.context.now(), absl::LocalTimeZone()));
}

constexpr NamedBuiltin kGlobals[] = {
    {"dict", MakeDict}, {"namespace", MakeNamespace},  {"raise_exception", RaiseException},
    {"range", Range},   {"strftime_now", StrftimeNow},
};

}  // namespace

BuiltinTable Globals() { return kGlobals; }

}  // namespace vlmc::jinja
