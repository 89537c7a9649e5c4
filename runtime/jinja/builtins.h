#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "runtime/jinja/value.h"

namespace vlmc::jinja {

struct Keyword {
  std::string_view name;
  Value value;
};

struct Arguments {
  std::span<const Value> positional;
  std::span<const Keyword> keywords;
};

// One call of a filter, test, method or function.
class Call {
 public:
  struct Parameter {
    std::string_view name;
    std::optional<Value> fallback;
  };

  // Runs `builtin`. One that never asks for its arguments takes none.
  static Value Invoke(Context& context, std::string_view name, Builtin builtin, const Value& self, Arguments arguments);

  // Matches the arguments to `parameters` by position and by name.
  template <size_t N>
  std::array<Value, N> Bind(const Parameter (&parameters)[N]) {
    std::array<Value, N> values;
    Bind(parameters, values);
    return values;
  }
  // For any number of arguments.
  Arguments TakeArguments();

  Context& context;
  // The input of a filter or test, or the object of a method.
  const Value& self;

 private:
  Call(Context& context, std::string_view name, const Value& self, Arguments arguments)
      : context(context), self(self), name_(name), arguments_(arguments) {}
  void Bind(std::span<const Parameter> parameters, std::span<Value> values);

  std::string_view name_;
  Arguments arguments_;
  bool taken_ = false;
};

Dict KeywordsAsDict(Context& context, std::span<const Keyword> keywords);

enum class BuiltinKind : uint8_t { kFilter, kTest, kGlobal };

// These return null for an unknown name.
Builtin FindBuiltin(BuiltinKind kind, std::string_view name);
Builtin FindMethod(const Value& object, std::string_view name);

std::string UnknownBuiltinMessage(BuiltinKind kind, std::string_view name);

// The tables, one file for each group. To add a built-in, add a row.
struct NamedBuiltin {
  std::string_view name;
  Builtin builtin;
};
using BuiltinTable = std::span<const NamedBuiltin>;

BuiltinTable ScalarFilters();
BuiltinTable SequenceFilters();
BuiltinTable Tests();
BuiltinTable Globals();
BuiltinTable StringMethods();
BuiltinTable ListMethods();
BuiltinTable DictMethods();
BuiltinTable LoopMethods();

}  // namespace vlmc::jinja
