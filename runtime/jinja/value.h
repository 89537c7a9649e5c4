#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "runtime/jinja/context.h"

// Python's values, as far as templates see them. Each is a small view: copying one never copies text or items.
namespace vlmc::jinja {

class Call;
class Loop;
class Value;
struct Closure;
struct Namespace;

using Builtin = Value (*)(Call&);

// What was looked for, for the message if it is used. `owner` is the type that lacks it, or empty for a variable.
struct Undefined {
  std::string_view name = "value";
  std::string_view owner;
};

struct None {};

struct String {
  std::string_view text;
  Growable<char>* array = nullptr;
  // Set by the `safe` filter. Adding plain text to such a string escapes that text for HTML.
  bool safe = false;

  // `part` lies within `text`.
  String Part(std::string_view part) const { return {part, array, safe}; }
};

// Item i is base[start + i * step], or that index itself for a range, which has no base.
struct List {
  // A generator is what `map`, `select` and the like return: always true, and without a length.
  enum class Kind : uint8_t { kList, kTuple, kGenerator };

  struct Iterator {
    const List* list;
    size_t index;
    Value operator*() const;
    void operator++() { ++index; }
    bool operator==(const Iterator&) const = default;
  };

  const Value* base = nullptr;
  uint32_t size = 0;
  Kind kind = Kind::kList;
  int64_t start = 0;
  int64_t step = 1;
  Growable<Value>* array = nullptr;

  Value operator[](size_t index) const;
  Iterator begin() const { return {this, 0}; }
  Iterator end() const { return {this, size}; }
  List As(Kind other) const { return {base, size, other, start, step, array}; }
  // `count` items from `first` on, `stride` apart.
  List Slice(int64_t first, int64_t count, int64_t stride) const;
  List Reversed() const { return Slice(int64_t{size} - 1, size, -1); }
};

struct Dict {
  const Value* keys = nullptr;
  const Value* values = nullptr;
  uint32_t size = 0;
};

// A global function, or a method bound to `self`.
struct Function {
  std::string_view name;
  Builtin builtin;
  const Value* self = nullptr;
};

// Refers to an object on the evaluator's stack, and is cleared when that object ends.
template <typename T>
struct Handle {
  T* target;
};

class Value {
 public:
  Value() = default;
  // uint64_t holds only JSON integers above int64_t's range. They print exactly, but compute as floats.
  using Variant = std::variant<Undefined, None, bool, int64_t, uint64_t, double, String, List, Dict, Function,
                               Namespace*, Handle<Loop>*, const Closure*>;
  template <typename T>
    requires std::is_constructible_v<Variant, T>
  Value(T value) : variant_(value) {}  // NOLINT(google-explicit-constructor)

  template <typename T>
  bool Is() const {
    return std::holds_alternative<T>(variant_);
  }
  template <typename T>
  const T* If() const {
    return std::get_if<T>(&variant_);
  }

  // As in Python, a boolean is an integer and an integer is a number.
  std::optional<int64_t> AsInteger() const;
  std::optional<double> AsNumber() const;
  bool IsTrue() const;
  std::string_view TypeName() const;

  // These fail on a value of another type.
  int64_t Integer() const;
  double Number() const;
  std::string_view Text() const;
  Dict Mapping() const;
  void RequireDefined() const;
  [[noreturn]] void FailExpecting(std::string_view expected) const;

 private:
  Variant variant_;
};

inline Value List::operator[](size_t index) const {
  const int64_t position = start + static_cast<int64_t>(index) * step;
  return base == nullptr ? Value(position) : base[position];
}

inline Value List::Iterator::operator*() const { return (*list)[index]; }

inline Value Count(size_t count) { return static_cast<int64_t>(count); }

// The only mutable value: what `namespace()` returns.
struct Namespace {
  struct Slot {
    std::string_view name;
    Value value;
    Slot* next;
  };
  Slot* first = nullptr;

  Value* Find(Context& context, std::string_view name) const;
  void Set(Context& context, std::string_view name, const Value& value);
};

void CheckTextSize(size_t bytes);

class TextBuilder {
 public:
  explicit TextBuilder(Context& context) : context_(context) {}

  void Append(std::string_view text);
  void Repeat(std::string_view text, int64_t count);
  // Copies the text into the context.
  String Finish() const;
  std::string Release() && { return std::move(text_); }

 private:
  Context& context_;
  std::string text_;
};

class ListBuilder {
 public:
  explicit ListBuilder(Context& context) : context_(context) {}

  void Append(const Value& item);
  List Finish(List::Kind kind = List::Kind::kList) const;

 private:
  Context& context_;
  std::vector<Value> items_;
};

class DictBuilder {
 public:
  explicit DictBuilder(Context& context) : context_(context) {}

  void Set(const Value& key, const Value& value);
  Dict Finish() const;

 private:
  Context& context_;
  std::vector<Value> keys_;
  std::vector<Value> values_;
};

String MakeString(Context& context, std::string_view text);
List MakeList(Context& context, std::span<const Value> items, List::Kind kind = List::Kind::kList);
List MakeTuple(Context& context, std::initializer_list<Value> items);

bool Equal(Context& context, const Value& left, const Value& right);
// Fails where Python's `<` does.
std::partial_ordering Compare(Context& context, const Value& left, const Value& right);
const Value* FindKey(Context& context, const Dict& dict, const Value& key);
// What a `for` visits: items, keys or characters.
List Iterate(Context& context, const Value& value);
// The (key, value) tuples.
List Pairs(Context& context, const Dict& dict);
size_t Length(Context& context, const Value& value);

}  // namespace vlmc::jinja
