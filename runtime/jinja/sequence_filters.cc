// The filters of lists and mappings.
#include <algorithm>
#include <cmath>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "runtime/jinja/access.h"
#include "runtime/jinja/builtins.h"
#include "runtime/jinja/operators.h"
#include "runtime/jinja/printer.h"
#include "runtime/jinja/string_ops.h"

namespace vlmc::jinja {
namespace {

constexpr List::Kind kGenerator = List::Kind::kGenerator;

List Items(Call& call) { return Iterate(call.context, call.self); }

// `map` and the selecting filters take any false value, such as none, as empty.
List ItemsIfTrue(Call& call) { return call.self.IsTrue() ? Items(call) : List{}; }

// Follows a path such as "function.name" or "0"; none is the empty path. `fallback` replaces what is undefined.
Value Follow(Context& context, Value item, const Value& path, const Value& fallback = None{}) {
  context.Step();
  const auto descend = [&](const Value& key) {
    item = GetItem(context, item, key);
    if (item.Is<Undefined>() && !fallback.Is<None>()) item = fallback;
  };
  if (path.Is<String>()) {
    context.Scan(path.Text().size());
    for (const std::string_view part : absl::StrSplit(path.Text(), '.')) {
      int64_t index = 0;
      descend(absl::SimpleAtoi(part, &index) ? Value(index) : Value(String{part}));
    }
  } else if (!path.Is<None>()) {
    descend(path);
  }
  return item;
}

Value SortKey(Context& context, const Value& item, const Value& path, const Value& case_sensitive) {
  const Value key = Follow(context, item, path);
  return key.Is<String>() && !case_sensitive.IsTrue() ? ChangeCase(context, *key.If<String>(), Case::kLower) : key;
}

List Sorted(Context& context, const List& items, const Value& path, const Value& case_sensitive, bool reverse) {
  std::vector<std::pair<Value, size_t>> keys;
  context.Charge(items.size * sizeof(keys[0]));
  for (size_t i = 0; i < items.size; ++i) keys.emplace_back(SortKey(context, items[i], path, case_sensitive), i);
  std::ranges::stable_sort(keys, [&](const auto& a, const auto& b) {
    if (Equal(context, a.first, b.first)) return false;  // also keys without an order, such as none
    return std::is_lt(reverse ? Compare(context, b.first, a.first) : Compare(context, a.first, b.first));
  });
  ListBuilder sorted(context);
  for (const auto& [key, index] : keys) sorted.Append(items[index]);
  return sorted.Finish();
}

Value Sort(Call& call) {
  const auto [reverse, case_sensitive, path] =
      call.Bind({{"reverse", false}, {"case_sensitive", false}, {"attribute", None{}}});
  if (!path.Is<String>()) return Sorted(call.context, Items(call), path, case_sensitive, reverse.IsTrue());
  // Stable sorts from the last attribute of "a,b" to the first give the order by all of them.
  std::vector<std::string_view> paths = absl::StrSplit(path.Text(), ',');
  std::ranges::reverse(paths);
  List items = Items(call);
  for (const std::string_view one : paths) {
    call.context.Step();
    items = Sorted(call.context, items, String{one}, case_sensitive, reverse.IsTrue());
  }
  return items;
}

Value Dictsort(Call& call) {
  const auto [case_sensitive, by, reverse] =
      call.Bind({{"case_sensitive", false}, {"by", String{"key"}}, {"reverse", false}});
  if (by.Text() != "key" && by.Text() != "value") Fail("expected to sort by key or value, found '", by.Text(), "'");
  return Sorted(call.context, Pairs(call.context, call.self.Mapping()), Count(by.Text() == "key" ? 0 : 1),
                case_sensitive, reverse.IsTrue());
}

template <Operator kBeats>
Value Extreme(Call& call) {
  const auto [case_sensitive, path] = call.Bind({{"case_sensitive", false}, {"attribute", None{}}});
  Value best = Undefined{"item", "an empty list"};
  std::optional<Value> best_key;
  for (const Value item : Items(call)) {
    const Value key = SortKey(call.context, item, path, case_sensitive);
    if (best_key && !Apply(call.context, kBeats, key, *best_key).IsTrue()) continue;
    best = item;
    best_key = key;
  }
  return best;
}

Value Unique(Call& call) {
  const auto [case_sensitive, path] = call.Bind({{"case_sensitive", false}, {"attribute", None{}}});
  absl::flat_hash_set<std::string_view> seen;
  ListBuilder unique(call.context);
  for (const Value item : Items(call)) {
    Value key = SortKey(call.context, item, path, case_sensitive);
    // Equal numbers of different types must print alike.
    if (const auto number = key.AsNumber(); number && std::abs(*number) < 0x1p53) {
      key = *number;
    }
    if (seen.insert(ToRepr(call.context, key).text).second) unique.Append(item);
  }
  return unique.Finish(kGenerator);
}

Value Join(Call& call) {
  const auto [separator, path] = call.Bind({{"d", String{""}}, {"attribute", None{}}});
  const std::string_view between = ToString(call.context, separator).text;
  const List items = Items(call);
  TextBuilder out(call.context);
  for (size_t i = 0; i < items.size; ++i) {
    if (i > 0) out.Append(between);
    out.Append(ToString(call.context, Follow(call.context, items[i], path)).text);
  }
  return out.Finish();
}

Value Sum(Call& call) {
  auto [path, total] = call.Bind({{"attribute", None{}}, {"start", Count(0)}});
  for (const Value item : Items(call)) {
    total = Apply(call.context, Operator::kAdd, total, Follow(call.context, item, path));
  }
  return total;
}

// Applies the filter or test that the first argument names, with the other arguments.
Value ApplyNamed(Context& context, BuiltinKind kind, const Value& item, const Arguments& arguments) {
  const std::string_view name = arguments.positional[0].Text();
  const Builtin builtin = FindBuiltin(kind, name);
  if (builtin == nullptr) Fail(UnknownBuiltinMessage(kind, name));
  return Call::Invoke(context, name, builtin, item, {arguments.positional.subspan(1), arguments.keywords});
}

Value Map(Call& call) {
  const Arguments arguments = call.TakeArguments();
  ListBuilder results(call.context);
  if (arguments.positional.empty()) {
    const auto [path, fallback] = call.Bind({{"attribute"}, {"default", None{}}});
    for (const Value item : ItemsIfTrue(call)) results.Append(Follow(call.context, item, path, fallback));
  } else {
    for (const Value item : ItemsIfTrue(call)) {
      results.Append(ApplyNamed(call.context, BuiltinKind::kFilter, item, arguments));
    }
  }
  return results.Finish(kGenerator);
}

Value Select(Call& call, const Value& path, const Arguments& test, bool wanted) {
  ListBuilder kept(call.context);
  for (const Value item : ItemsIfTrue(call)) {
    Value verdict = Follow(call.context, item, path);
    if (!test.positional.empty()) verdict = ApplyNamed(call.context, BuiltinKind::kTest, verdict, test);
    if (verdict.IsTrue() == wanted) kept.Append(item);
  }
  return kept.Finish(kGenerator);
}

template <bool kWanted>
Value SelectItems(Call& call) {
  return Select(call, None{}, call.TakeArguments(), kWanted);
}

template <bool kWanted>
Value SelectByAttribute(Call& call) {
  const auto [positional, keywords] = call.TakeArguments();
  if (positional.empty()) Fail("'selectattr' and 'rejectattr' need the name of an attribute");
  return Select(call, positional[0], {positional.subspan(1), keywords}, kWanted);
}

template <int64_t kIndex>
Value ItemAt(Call& call) {
  return GetItem(call.context, call.self.Is<String>() ? call.self : Items(call).As(List::Kind::kList), kIndex);
}

Value Reverse(Call& call) {
  if (call.self.Is<String>()) return GetSlice(call.context, call.self, None{}, None{}, int64_t{-1});
  const List items = Items(call);
  // Python cannot walk a generator backwards, so Jinja makes a list of it.
  return items.Reversed().As(items.kind == kGenerator ? List::Kind::kList : kGenerator);
}

Value ItemsFilter(Call& call) {
  return Pairs(call.context, call.self.Is<Undefined>() ? Dict{} : call.self.Mapping()).As(kGenerator);
}

Value LengthFilter(Call& call) { return Count(Length(call.context, call.self)); }

constexpr NamedBuiltin kSequenceFilters[] = {
    {"count", LengthFilter},
    {"dictsort", Dictsort},
    {"first", ItemAt<0>},
    {"items", ItemsFilter},
    {"join", Join},
    {"last", ItemAt<-1>},
    {"length", LengthFilter},
    {"list", [](Call& call) -> Value { return Items(call).As(List::Kind::kList); }},
    {"map", Map},
    {"max", Extreme<Operator::kGreater>},
    {"min", Extreme<Operator::kLess>},
    {"reject", SelectItems<false>},
    {"rejectattr", SelectByAttribute<false>},
    {"reverse", Reverse},
    {"select", SelectItems<true>},
    {"selectattr", SelectByAttribute<true>},
    {"sort", Sort},
    {"sum", Sum},
    {"unique", Unique},
};

}  // namespace

BuiltinTable SequenceFilters() { return kSequenceFilters; }

}  // namespace vlmc::jinja
