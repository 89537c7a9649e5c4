#include "runtime/jinja/access.h"

#include <algorithm>

#include "runtime/jinja/builtins.h"
#include "runtime/jinja/loop.h"
#include "runtime/jinja/printer.h"
#include "runtime/jinja/text.h"

namespace vlmc::jinja {
namespace {

// Methods that would change a mapping. Jinja's sandbox hides them, and with them the keys of the same names.
constexpr std::string_view kHiddenAttributes[] = {"clear", "pop", "popitem", "setdefault", "update"};

// `count` characters from character `first` on.
std::string_view Substring(std::string_view text, size_t length, size_t first, size_t count) {
  if (length == text.size()) return text.substr(first, count);
  for (size_t i = 0; i < first; ++i) TakeFirst(text);
  for (size_t i = first + count; i < length; ++i) TakeLast(text);
  return text;
}

std::optional<Value> FindCharacter(Context& context, const String& string, int64_t index) {
  std::string_view rest = string.text;
  for (int64_t skip = index < 0 ? -(index + 1) : index; !rest.empty(); --skip) {
    context.Step();
    const Character character = index < 0 ? TakeLast(rest) : TakeFirst(rest);
    if (skip == 0) return string.Part(character.bytes);
  }
  return std::nullopt;
}

std::optional<Value> FindItem(Context& context, const Value& object, const Value& key) {
  if (const auto* dict = object.If<Dict>()) {
    const Value* found = FindKey(context, *dict, key);
    return found == nullptr ? std::nullopt : std::optional(*found);
  }
  const std::optional<int64_t> index = key.AsInteger();
  if (!index) return std::nullopt;
  if (const auto* string = object.If<String>()) return FindCharacter(context, *string, *index);
  const auto* list = object.If<List>();
  if (list == nullptr || list->kind == List::Kind::kGenerator) return std::nullopt;
  const int64_t position = *index < 0 ? *index + list->size : *index;
  if (position < 0 || position >= list->size) return std::nullopt;
  return (*list)[position];
}

}  // namespace

Value GetAttribute(Context& context, const Value& object, std::string_view name) {
  object.RequireDefined();
  if (const Builtin method = FindMethod(object, name)) return Function{name, method, context.New(object)};
  if (object.Is<Handle<Loop>*>()) return Loop::From(object).Attribute(name);
  const Value* found = nullptr;
  if (const auto* space = object.If<Namespace*>()) {
    found = (*space)->Find(context, name);
  } else if (object.Is<Dict>() && std::ranges::count(kHiddenAttributes, name) == 0) {
    found = FindKey(context, object.Mapping(), String{name});
  }
  return found == nullptr ? Undefined{name, object.TypeName()} : *found;
}

Value GetItem(Context& context, const Value& object, const Value& key) {
  object.RequireDefined();
  if (const auto item = FindItem(context, object, key)) return *item;
  if (key.Is<String>()) return GetAttribute(context, object, key.Text());
  return Undefined{ToString(context, key).text, object.TypeName()};
}

Value GetSlice(Context& context, const Value& object, const Value& start, const Value& stop, const Value& step) {
  if (!object.Is<String>() && !object.Is<List>()) object.FailExpecting("a list or a string to slice");
  const auto length = static_cast<int64_t>(Length(context, object));
  const int64_t stride = step.Is<None>() ? 1 : std::clamp(step.Integer(), -length - 1, length + 1);
  if (stride == 0) Fail("the step of a slice cannot be zero");
  const int64_t low = stride > 0 ? 0 : -1;
  const int64_t high = low + length;
  const auto resolve = [&](const Value& bound, int64_t fallback) {
    if (bound.Is<None>()) return fallback;
    return std::clamp(bound.Integer() < 0 ? bound.Integer() + length : bound.Integer(), low, high);
  };
  const int64_t first = resolve(start, stride > 0 ? low : high);
  const int64_t end = resolve(stop, stride > 0 ? high : low);
  const int64_t count = std::max<int64_t>(0, (end - first + stride + (stride > 0 ? -1 : 1)) / stride);

  if (const auto* list = object.If<List>()) return list->Slice(first, count, stride);
  const String& string = *object.If<String>();
  if (stride == 1) {
    if (length != std::ssize(string.text)) context.Step(length - count);
    return string.Part(Substring(string.text, length, first, count));
  }
  TextBuilder text(context);
  for (const Value character : Iterate(context, object).Slice(first, count, stride)) text.Append(character.Text());
  return text.Finish();
}

}  // namespace vlmc::jinja
