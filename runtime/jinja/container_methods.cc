// The methods of lists, mappings and `loop`. Those that would change a container are absent, as in Jinja's sandbox.
#include "runtime/jinja/builtins.h"
#include "runtime/jinja/loop.h"

namespace vlmc::jinja {
namespace {

Value Copy(Call& call) { return call.self; }

Value CountItems(Call& call) {
  const auto [wanted] = call.Bind({{"value"}});
  size_t count = 0;
  for (const Value item : *call.self.If<List>()) count += Equal(call.context, item, wanted) ? 1 : 0;
  return Count(count);
}

Value Index(Call& call) {
  const auto [wanted] = call.Bind({{"value"}});
  const List& items = *call.self.If<List>();
  for (size_t i = 0; i < items.size; ++i) {
    if (Equal(call.context, items[i], wanted)) return Count(i);
  }
  Fail("the value is not in the list");
}

Value Get(Call& call) {
  const auto [key, fallback] = call.Bind({{"key"}, {"default", None{}}});
  const Value* found = FindKey(call.context, call.self.Mapping(), key);
  return found == nullptr ? fallback : *found;
}

Value Cycle(Call& call) {
  const auto choices = call.TakeArguments().positional;
  if (choices.empty()) Fail("'cycle' needs at least one argument");
  return choices[Loop::From(call.self).index() % choices.size()];
}

Value Changed(Call& call) {
  return Loop::From(call.self).Changed(MakeList(call.context, call.TakeArguments().positional));
}

constexpr NamedBuiltin kListMethods[] = {{"copy", Copy}, {"count", CountItems}, {"index", Index}};

constexpr NamedBuiltin kDictMethods[] = {
    {"copy", Copy},
    {"get", Get},
    {"items", [](Call& call) -> Value { return Pairs(call.context, call.self.Mapping()); }},
    {"keys", [](Call& call) -> Value { return Iterate(call.context, call.self); }},
    {"values", [](Call& call) -> Value { return List{call.self.Mapping().values, call.self.Mapping().size}; }},
};

constexpr NamedBuiltin kLoopMethods[] = {{"changed", Changed}, {"cycle", Cycle}};

}  // namespace

BuiltinTable ListMethods() { return kListMethods; }
BuiltinTable DictMethods() { return kDictMethods; }
BuiltinTable LoopMethods() { return kLoopMethods; }

}  // namespace vlmc::jinja
