#include "runtime/jinja/value.h"

#include <algorithm>

#include "runtime/jinja/text.h"

namespace vlmc::jinja {
namespace {

bool EqualLists(Context& context, const List& left, const List& right) {
  if (left.kind != right.kind || left.size != right.size) return false;
  const Context::Level level(context);
  for (size_t i = 0; i < left.size; ++i) {
    if (!Equal(context, left[i], right[i])) return false;
  }
  return true;
}

bool EqualDicts(Context& context, const Dict& left, const Dict& right) {
  if (left.size != right.size) return false;
  const Context::Level level(context);
  for (size_t i = 0; i < left.size; ++i) {
    // Keys mostly come in the same order, which saves the search.
    const Value* other =
        Equal(context, left.keys[i], right.keys[i]) ? &right.values[i] : FindKey(context, right, left.keys[i]);
    if (other == nullptr || !Equal(context, left.values[i], *other)) return false;
  }
  return true;
}

template <typename T>
bool SamePointer(const Value& left, const Value& right) {
  return left.Is<T>() && right.Is<T>() && *left.If<T>() == *right.If<T>();
}

}  // namespace

List List::Slice(int64_t first, int64_t count, int64_t stride) const {
  if (count <= 0) return {.kind = kind};
  return {base, static_cast<uint32_t>(count), kind, start + first * step, count == 1 ? 1 : step * stride, array};
}

std::optional<int64_t> Value::AsInteger() const {
  if (const auto* integer = If<int64_t>()) return *integer;
  if (const auto* boolean = If<bool>()) return *boolean ? 1 : 0;
  return std::nullopt;
}

std::optional<double> Value::AsNumber() const {
  if (const auto integer = AsInteger()) return static_cast<double>(*integer);
  if (const auto* large = If<uint64_t>()) return static_cast<double>(*large);
  if (const auto* real = If<double>()) return *real;
  return std::nullopt;
}

bool Value::IsTrue() const {
  if (const auto number = AsNumber()) return *number != 0;
  if (const auto* string = If<String>()) return !string->text.empty();
  if (const auto* list = If<List>()) return list->size > 0 || list->kind == List::Kind::kGenerator;
  if (const auto* dict = If<Dict>()) return dict->size > 0;
  return !Is<Undefined>() && !Is<None>();
}

std::string_view Value::TypeName() const {
  static constexpr std::string_view kNames[] = {"undefined",   "none",     "a boolean", "an integer", "a huge integer",
                                                "a float",     "a string", "a list",    "a mapping",  "a function",
                                                "a namespace", "a loop",   "a macro"};
  static_assert(std::size(kNames) == std::variant_size_v<Variant>);
  if (const auto* list = If<List>(); list != nullptr && list->kind != List::Kind::kList) {
    return list->kind == List::Kind::kTuple ? "a tuple" : "a generator";
  }
  return kNames[variant_.index()];
}

int64_t Value::Integer() const {
  if (const auto integer = AsInteger()) return *integer;
  FailExpecting("an integer");
}

double Value::Number() const {
  if (const auto number = AsNumber()) return *number;
  FailExpecting("a number");
}

std::string_view Value::Text() const {
  if (const auto* string = If<String>()) return string->text;
  FailExpecting("a string");
}

Dict Value::Mapping() const {
  if (const auto* dict = If<Dict>()) return *dict;
  FailExpecting("a mapping");
}

void Value::RequireDefined() const {
  const auto* undefined = If<Undefined>();
  if (undefined == nullptr) return;
  if (undefined->owner.empty()) Fail("'", undefined->name, "' is undefined");
  Fail("found ", undefined->owner, " that has no '", undefined->name, "'");
}

void Value::FailExpecting(std::string_view expected) const {
  RequireDefined();
  Fail("expected ", expected, ", found ", TypeName());
}

Value* Namespace::Find(Context& context, std::string_view name) const {
  for (Slot* slot = first; slot != nullptr; slot = slot->next) {
    if (slot->name == name) return &slot->value;
    context.Step();
  }
  return nullptr;
}

void Namespace::Set(Context& context, std::string_view name, const Value& value) {
  if (Value* existing = Find(context, name)) {
    *existing = value;
  } else {
    first = context.New(Slot{name, value, first});
  }
}

void CheckTextSize(size_t bytes) {
  if (bytes > kMaxTextBytes) Fail("the text is longer than the limit of ", kMaxTextBytes >> 20, " MiB");
}

void TextBuilder::Append(std::string_view text) {
  CheckTextSize(text_.size() + text.size());
  context_.Charge(text.size());
  text_ += text;
}

void TextBuilder::Repeat(std::string_view text, int64_t count) {
  if (count <= 0 || text.empty()) return;
  CheckTextSize(text.size() * std::min(static_cast<size_t>(count), kMaxTextBytes + 1));
  for (int64_t i = 0; i < count; ++i) Append(text);
}

String TextBuilder::Finish() const { return MakeString(context_, text_); }

void ListBuilder::Append(const Value& item) {
  context_.Charge(sizeof(Value));
  items_.push_back(item);
}

List ListBuilder::Finish(List::Kind kind) const { return MakeList(context_, items_, kind); }

void DictBuilder::Set(const Value& key, const Value& value) {
  for (size_t i = 0; i < keys_.size(); ++i) {
    if (Equal(context_, keys_[i], key)) {
      values_[i] = value;
      return;
    }
  }
  keys_.push_back(key);
  values_.push_back(value);
}

Dict DictBuilder::Finish() const {
  const List keys = MakeList(context_, keys_);
  return {keys.base, MakeList(context_, values_).base, keys.size};
}

String MakeString(Context& context, std::string_view text) {
  char* copy = context.Allocate<char>(text.size());
  std::ranges::copy(text, copy);
  return {{copy, text.size()}};
}

List MakeList(Context& context, std::span<const Value> items, List::Kind kind) {
  auto* copy = context.Allocate<Value>(items.size());
  std::uninitialized_copy(items.begin(), items.end(), copy);
  return {copy, static_cast<uint32_t>(items.size()), kind};
}

List MakeTuple(Context& context, std::initializer_list<Value> items) {
  return MakeList(context, {items.begin(), items.size()}, List::Kind::kTuple);
}

bool Equal(Context& context, const Value& left, const Value& right) {
  context.Step();
  if (left.Is<String>() && right.Is<String>()) {
    const std::string_view a = left.If<String>()->text;
    const std::string_view b = right.If<String>()->text;
    if (a.size() != b.size()) return false;
    const auto differs = std::ranges::mismatch(a, b).in1;
    context.Scan(differs - a.begin());
    return differs == a.end();
  }
  if (left.AsNumber() && right.AsNumber()) return std::is_eq(Compare(context, left, right));
  if (left.Is<List>() && right.Is<List>()) return EqualLists(context, *left.If<List>(), *right.If<List>());
  if (left.Is<Dict>() && right.Is<Dict>()) return EqualDicts(context, *left.If<Dict>(), *right.If<Dict>());
  return (left.Is<None>() && right.Is<None>()) || (left.Is<Undefined>() && right.Is<Undefined>()) ||
         SamePointer<Namespace*>(left, right) || SamePointer<const Closure*>(left, right);
}

std::partial_ordering Compare(Context& context, const Value& left, const Value& right) {
  const Context::Level level(context);
  if (left.AsInteger() && right.AsInteger()) return left.Integer() <=> right.Integer();
  if (left.AsNumber() && right.AsNumber()) return left.Number() <=> right.Number();
  if (left.Is<String>() && right.Is<String>()) {
    context.Scan(std::min(left.Text().size(), right.Text().size()));
    return left.Text() <=> right.Text();  // UTF-8 sorts as its code points do
  }
  const auto* a = left.If<List>();
  const auto* b = right.If<List>();
  if (a == nullptr || b == nullptr || a->kind != b->kind) {
    left.RequireDefined();
    right.RequireDefined();
    Fail("cannot compare ", left.TypeName(), " with ", right.TypeName());
  }
  for (size_t i = 0; i < std::min(a->size, b->size); ++i) {
    if (!Equal(context, (*a)[i], (*b)[i])) return Compare(context, (*a)[i], (*b)[i]);
  }
  return a->size <=> b->size;
}

const Value* FindKey(Context& context, const Dict& dict, const Value& key) {
  for (size_t i = 0; i < dict.size; ++i) {
    if (Equal(context, dict.keys[i], key)) return &dict.values[i];
  }
  return nullptr;
}

List Iterate(Context& context, const Value& value) {
  if (const auto* list = value.If<List>()) return *list;
  if (const auto* dict = value.If<Dict>()) return {dict->keys, dict->size};
  if (value.Is<Undefined>()) return {};
  if (!value.Is<String>()) value.FailExpecting("a list, a mapping or a string");
  ListBuilder characters(context);
  for (std::string_view rest = value.Text(); !rest.empty();) characters.Append(String{TakeFirst(rest).bytes});
  return characters.Finish();
}

List Pairs(Context& context, const Dict& dict) {
  ListBuilder pairs(context);
  for (size_t i = 0; i < dict.size; ++i) pairs.Append(MakeTuple(context, {dict.keys[i], dict.values[i]}));
  return pairs.Finish();
}

size_t Length(Context& context, const Value& value) {
  if (const auto* string = value.If<String>()) {
    context.Scan(string->text.size());
    return CountCharacters(string->text);
  }
  const List items = Iterate(context, value);
  if (items.kind == List::Kind::kGenerator) Fail("a generator has no length; pass it through the 'list' filter");
  return items.size;
}

}  // namespace vlmc::jinja
