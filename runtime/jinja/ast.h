#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "runtime/jinja/operators.h"
#include "runtime/jinja/value.h"

namespace vlmc::jinja {

struct Expression {
  // The comments give the operands.
  enum class Kind : uint8_t {
    kConstant,
    kString,
    kName,
    kList,            // items
    kTuple,           // items
    kDict,            // key, value, key, value, ...
    kAttribute,       // object
    kItem,            // object, key
    kSlice,           // object, start, stop, step
    kCall,            // callee, arguments
    kFilter,          // input, arguments
    kTest,            // input, arguments
    kKeyword,         // value; the argument `text=value`
    kSpread,          // value; the argument `*value`
    kSpreadKeywords,  // value; the argument `**value`
    kNot,             // value
    kSign,            // value; `op` is kAdd or kSubtract
    kAnd,             // left, right
    kOr,              // left, right
    kBinary,          // left, right
    kComparison,      // left, then a kLink for each operator of the chain `a < b <= c`
    kLink,            // right
    kConditional,     // condition, value, and the other value if there is an `else`
  };

  Kind kind = Kind::kConstant;
  Operator op = Operator::kAdd;
  int line = 0;
  int height = 1;
  // A string's content, or the name of a variable, attribute, filter, test or keyword.
  std::string text;
  Value constant = None{};
  // Null for a filter or test that is unknown.
  Builtin builtin = nullptr;
  std::vector<Expression> operands;
};

struct Statement;
using Block = std::vector<Statement>;

// The variable through which the expression of a block `set` or a `filter` reads the text of its body.
inline constexpr std::string_view kBodyVariable = "(body)";

struct Output {
  Expression value;
  std::optional<Block> body;
};

// A target is a name, a tuple of targets, or an attribute of a namespace.
struct Assignment {
  Expression target;
  Expression value;
  std::optional<Block> body;
};

struct If {
  struct Branch {
    Expression condition;
    Block body;
  };
  std::vector<Branch> branches;
  Block otherwise;
};

struct For {
  Expression target;
  Expression items;
  std::optional<Expression> condition;
  Block body;
  Block otherwise;
};

// Also `generation`, which is a scope with no assignments.
struct With {
  std::vector<Assignment> assignments;
  Block body;
};

struct Macro {
  struct Parameter {
    std::string name;
    std::optional<Expression> fallback;
  };
  std::string name;
  std::vector<Parameter> parameters;
  // A macro takes extra arguments only if its body mentions these variables.
  bool uses_varargs = false;
  bool uses_kwargs = false;
  Block body;
};

struct CallBlock {
  Expression call;
  Macro caller;
};

enum class Flow : uint8_t { kNext, kBreak, kContinue };

struct Statement {
  int line;
  std::variant<Output, Assignment, If, For, With, Macro, CallBlock, Flow> node;
};

struct Program {
  Block body;
};

}  // namespace vlmc::jinja
