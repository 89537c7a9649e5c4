// The tests that follow `is`.
#include "runtime/jinja/builtins.h"
#include "runtime/jinja/operators.h"
#include "runtime/jinja/printer.h"

namespace vlmc::jinja {
namespace {

template <typename... Types>
Value IsAnyOf(Call& call) {
  return (call.self.Is<Types>() || ...);
}

template <Operator kOp>
Value Holds(Call& call) {
  const auto [other] = call.Bind({{"other"}});
  return Apply(call.context, kOp, call.self, other);
}

template <bool kWanted>
Value IsBoolean(Call& call) {
  return call.self.Is<bool>() && call.self.IsTrue() == kWanted;
}

bool HasRemainder(Call& call, const Value& divisor, int64_t remainder) {
  return Equal(call.context, Apply(call.context, Operator::kModulo, call.self, divisor), remainder);
}

Value IsSequence(Call& call) {
  if (const auto* list = call.self.If<List>()) return list->kind != List::Kind::kGenerator;
  return IsAnyOf<String, Dict, Undefined>(call);
}

// Containers are the same if they share their items. Python's identity of equal numbers and strings is unspecified.
Value IsSameAs(Call& call) {
  const auto [other] = call.Bind({{"other"}});
  const Value& self = call.self;
  if (self.TypeName() != other.TypeName() || self.Is<Undefined>()) return false;
  if (self.Is<Dict>()) return self.Mapping().values == other.Mapping().values;
  if (self.Is<List>() && self.If<List>()->base != other.If<List>()->base) return false;
  return Equal(call.context, self, other);
}

Value AskString(Call& call, std::string_view method) {
  const Value text = ToString(call.context, call.self);
  return Call::Invoke(call.context, method, FindMethod(text, method), text, {});
}

template <BuiltinKind kKind>
Value NamesBuiltin(Call& call) {
  return call.self.Is<String>() && FindBuiltin(kKind, call.self.Text()) != nullptr;
}

// In Jinja an undefined value has the methods of a container and of a function, and so passes their tests.
constexpr NamedBuiltin kTests[] = {
    {"defined", [](Call& call) -> Value { return !call.self.Is<Undefined>(); }},
    {"undefined", IsAnyOf<Undefined>},
    {"none", IsAnyOf<None>},
    {"boolean", IsAnyOf<bool>},
    {"true", IsBoolean<true>},
    {"false", IsBoolean<false>},
    {"integer", IsAnyOf<int64_t, uint64_t>},
    {"float", IsAnyOf<double>},
    {"number", IsAnyOf<bool, int64_t, uint64_t, double>},
    {"string", IsAnyOf<String>},
    {"mapping", IsAnyOf<Dict>},
    {"iterable", IsAnyOf<String, List, Dict, Undefined>},
    {"sequence", IsSequence},
    {"callable", IsAnyOf<Function, const Closure*, Undefined>},
    {"sameas", IsSameAs},
    {"odd", [](Call& call) -> Value { return HasRemainder(call, Count(2), 1); }},
    {"even", [](Call& call) -> Value { return HasRemainder(call, Count(2), 0); }},
    {"divisibleby", [](Call& call) -> Value { return HasRemainder(call, call.Bind({{"num"}})[0], 0); }},
    {"lower", [](Call& call) { return AskString(call, "islower"); }},
    {"upper", [](Call& call) { return AskString(call, "isupper"); }},
    {"filter", NamesBuiltin<BuiltinKind::kFilter>},
    {"test", NamesBuiltin<BuiltinKind::kTest>},
    {"in", Holds<Operator::kIn>},
    {"==", Holds<Operator::kEqual>},
    {"eq", Holds<Operator::kEqual>},
    {"equalto", Holds<Operator::kEqual>},
    {"!=", Holds<Operator::kNotEqual>},
    {"ne", Holds<Operator::kNotEqual>},
    {"<", Holds<Operator::kLess>},
    {"lt", Holds<Operator::kLess>},
    {"lessthan", Holds<Operator::kLess>},
    {"<=", Holds<Operator::kLessEqual>},
    {"le", Holds<Operator::kLessEqual>},
    {">", Holds<Operator::kGreater>},
    {"gt", Holds<Operator::kGreater>},
    {"greaterthan", Holds<Operator::kGreater>},
    {">=", Holds<Operator::kGreaterEqual>},
    {"ge", Holds<Operator::kGreaterEqual>},
};

}  // namespace

BuiltinTable Tests() { return kTests; }

}  // namespace vlmc::jinja
