#include "runtime/jinja/builtins.h"

#include <algorithm>

namespace vlmc::jinja {
namespace {

Builtin Search(BuiltinTable table, std::string_view name) {
  const auto found = std::ranges::find(table, name, &NamedBuiltin::name);
  return found == table.end() ? nullptr : found->builtin;
}

}  // namespace

Value Call::Invoke(Context& context, std::string_view name, Builtin builtin, const Value& self, Arguments arguments) {
  const Context::Level level(context);
  Call call(context, name, self, arguments);
  const Value result = builtin(call);
  if (!call.taken_) call.Bind({}, {});
  return result;
}

Arguments Call::TakeArguments() {
  taken_ = true;
  return arguments_;
}

void Call::Bind(std::span<const Parameter> parameters, std::span<Value> values) {
  const auto [positional, keywords] = TakeArguments();
  if (positional.size() > parameters.size()) {
    Fail("'", name_, "' takes at most ", parameters.size(), " arguments, found ", positional.size());
  }
  const auto unbound = parameters.subspan(positional.size());
  for (const Keyword& keyword : keywords) {
    if (std::ranges::count(unbound, keyword.name, &Parameter::name) == 0) {
      Fail("'", name_, "' does not expect the argument '", keyword.name, "'");
    }
  }
  std::ranges::copy(positional, values.begin());
  for (size_t i = positional.size(); i < parameters.size(); ++i) {
    const auto& [name, fallback] = parameters[i];
    if (const auto keyword = std::ranges::find(keywords, name, &Keyword::name); keyword != keywords.end()) {
      values[i] = keyword->value;
    } else if (fallback) {
      values[i] = *fallback;
    } else {
      Fail("'", name_, "' needs the argument '", name, "'");
    }
  }
}

Dict KeywordsAsDict(Context& context, std::span<const Keyword> keywords) {
  DictBuilder dict(context);
  for (const auto& [name, value] : keywords) dict.Set(String{name}, value);
  return dict.Finish();
}

Builtin FindBuiltin(BuiltinKind kind, std::string_view name) {
  if (kind == BuiltinKind::kTest) return Search(Tests(), name);
  if (kind == BuiltinKind::kGlobal) return Search(Globals(), name);
  const Builtin filter = Search(ScalarFilters(), name);
  return filter != nullptr ? filter : Search(SequenceFilters(), name);
}

Builtin FindMethod(const Value& object, std::string_view name) {
  if (object.Is<Dict>()) return Search(DictMethods(), name);
  if (object.Is<String>()) return Search(StringMethods(), name);
  if (object.Is<List>()) return Search(ListMethods(), name);
  if (object.Is<Handle<Loop>*>()) return Search(LoopMethods(), name);
  return nullptr;
}

std::string UnknownBuiltinMessage(BuiltinKind kind, std::string_view name) {
  return absl::StrCat("unknown or unsupported ", kind == BuiltinKind::kTest ? "test" : "filter", " '", name, "'");
}

}  // namespace vlmc::jinja
