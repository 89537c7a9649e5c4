#include "runtime/jinja/evaluator.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "runtime/jinja/access.h"
#include "runtime/jinja/loop.h"
#include "runtime/jinja/printer.h"

namespace vlmc::jinja {

// The variables of the template, of one pass of a loop, of a macro call or of a block. An `if` has none of its own.
class Scope {
 public:
  explicit Scope(const Scope* parent) : parent_(parent) {}
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope() {
    if (handle_ != nullptr) handle_->target = nullptr;
  }

  void Set(std::string_view name, const Value& value) { variables_.insert_or_assign(name, value); }
  bool Owns(std::string_view name) const { return variables_.contains(name); }
  void Clear() { variables_.clear(); }

  Value Get(std::string_view name) const {
    for (const Scope* scope = this; scope != nullptr; scope = scope->parent_) {
      if (const auto found = scope->variables_.find(name); found != scope->variables_.end()) return found->second;
    }
    if (const Builtin global = FindBuiltin(BuiltinKind::kGlobal, name)) return Function{name, global};
    return Undefined{name};
  }

  const Handle<Scope>* GetHandle(Context& context) {
    if (handle_ == nullptr) handle_ = context.New(Handle<Scope>{this});
    return handle_;
  }

 private:
  const Scope* parent_;
  absl::flat_hash_map<std::string_view, Value> variables_;
  Handle<Scope>* handle_ = nullptr;
};

// A macro sees the variables of the place that defines it, as they are when it is called.
struct Closure {
  const Macro* macro;
  const Handle<Scope>* scope;
};

namespace {

using Kind = Expression::Kind;

struct ArgumentList {
  absl::InlinedVector<Value, 2> positional;
  std::vector<Keyword> keywords;

  Arguments View() const { return {positional, keywords}; }
};

class Evaluator {
 public:
  explicit Evaluator(Context& context) : context_(context) {}

  Flow Run(const Block& block, Scope& scope, TextBuilder& out) {
    const Context::Level level(context_);
    for (const Statement& statement : block) {
      context_.set_line(statement.line);
      context_.Step();
      const Flow flow = std::visit([&](const auto& node) { return Execute(node, scope, out); }, statement.node);
      if (flow != Flow::kNext) return flow;
    }
    return Flow::kNext;
  }

 private:
  static Flow Execute(Flow jump, Scope&, TextBuilder&) { return jump; }

  Flow Execute(const Output& node, Scope& scope, TextBuilder& out) {
    const auto [flow, value] = EvaluateWithBody(node.value, node.body, scope);
    out.Append(ToString(context_, value).text);
    return flow;
  }

  Flow Execute(const Assignment& node, Scope& scope, TextBuilder&) {
    const auto [flow, value] = EvaluateWithBody(node.value, node.body, scope);
    if (flow == Flow::kNext) Assign(node.target, value, scope);
    return flow;
  }

  Flow Execute(const If& node, Scope& scope, TextBuilder& out) {
    for (const auto& [condition, body] : node.branches) {
      if (Evaluate(condition, scope).IsTrue()) return Run(body, scope, out);
    }
    return Run(node.otherwise, scope, out);
  }

  Flow Execute(const For& node, Scope& scope, TextBuilder& out) {
    Scope condition_scope(&scope);
    std::function<bool(const Value&)> keeps;
    if (node.condition) {
      keeps = [&](const Value& item) {
        Assign(node.target, item, condition_scope);
        return Evaluate(*node.condition, condition_scope).IsTrue();
      };
    }
    Loop loop(context_, Iterate(context_, Evaluate(node.items, scope)), std::move(keeps));
    Scope inner(&scope);
    // Jinja runs `else` unless a pass reached the end of the body.
    bool completed_a_pass = false;
    while (const std::optional<Value> item = loop.Next()) {
      inner.Set("loop", loop.variable());
      Assign(node.target, *item, inner);
      const Flow flow = Run(node.body, inner, out);
      inner.Clear();
      if (flow == Flow::kBreak) break;
      if (flow == Flow::kNext) completed_a_pass = true;
    }
    return completed_a_pass ? Flow::kNext : Run(node.otherwise, inner, out);
  }

  Flow Execute(const With& node, Scope& scope, TextBuilder& out) {
    Scope inner(&scope);
    for (const Assignment& assignment : node.assignments) {
      Assign(assignment.target, Evaluate(assignment.value, scope), inner);
    }
    return Run(node.body, inner, out);
  }

  Flow Execute(const Macro& node, Scope& scope, TextBuilder&) {
    scope.Set(node.name, Close(node, scope));
    return Flow::kNext;
  }

  Flow Execute(const CallBlock& node, Scope& scope, TextBuilder& out) {
    ArgumentList arguments;
    arguments.keywords.push_back({node.caller.name, Close(node.caller, scope)});
    out.Append(ToString(context_, EvaluateCall(node.call, scope, arguments)).text);
    return Flow::kNext;
  }

  Value Close(const Macro& macro, Scope& scope) {
    const Closure* closure = context_.New(Closure{&macro, scope.GetHandle(context_)});
    return closure;
  }

  // The value is undefined if a `break` or `continue` leaves the body.
  std::pair<Flow, Value> EvaluateWithBody(const Expression& value, const std::optional<Block>& body, Scope& scope) {
    if (!body) return {Flow::kNext, Evaluate(value, scope)};
    Scope inner(&scope);
    TextBuilder text(context_);
    if (const Flow flow = Run(*body, inner, text); flow != Flow::kNext) return {flow, Undefined{}};
    inner.Set(kBodyVariable, text.Finish());
    return {Flow::kNext, Evaluate(value, inner)};
  }

  void Assign(const Expression& target, const Value& value, Scope& scope) {
    context_.Step();
    context_.set_line(target.line);
    if (target.kind == Kind::kName) {
      scope.Set(target.text, value);
    } else if (target.kind == Kind::kAttribute) {
      const Value object = Evaluate(target.operands[0], scope);
      if (!object.Is<Namespace*>()) object.FailExpecting("a namespace to set an attribute of");
      (*object.If<Namespace*>())->Set(context_, target.text, value);
    } else {
      const List items = Iterate(context_, value);
      if (items.size != target.operands.size()) {
        Fail("expected ", target.operands.size(), " values to unpack, found ", items.size);
      }
      for (size_t i = 0; i < items.size; ++i) Assign(target.operands[i], items[i], scope);
    }
  }

  // Evaluates an operand, and then returns to the line of its parent, where the next failure would be.
  Value Operand(const Expression& parent, size_t index, Scope& scope) {
    const Value value = Evaluate(parent.operands[index], scope);
    context_.set_line(parent.line);
    return value;
  }

  Value Evaluate(const Expression& node, Scope& scope) {
    const Context::Level level(context_);
    switch (node.kind) {
      case Kind::kString:
        return String{node.text};
      case Kind::kName:
        return scope.Get(node.text);
      case Kind::kList:
      case Kind::kTuple:
        return EvaluateList(node, scope);
      case Kind::kDict:
        return EvaluateDict(node, scope);
      case Kind::kAttribute:
        return GetAttribute(context_, Operand(node, 0, scope), node.text);
      case Kind::kItem:
      case Kind::kBinary:
        return EvaluatePair(node, scope);
      case Kind::kSlice:
        return EvaluateSlice(node, scope);
      case Kind::kCall:
      case Kind::kFilter:
      case Kind::kTest: {
        ArgumentList arguments;
        return node.kind == Kind::kCall ? EvaluateCall(node, scope, arguments)
                                        : EvaluateBuiltin(node, scope, arguments);
      }
      case Kind::kNot:
        return !Operand(node, 0, scope).IsTrue();
      case Kind::kSign: {
        const Value negated = Negate(Operand(node, 0, scope));
        return node.op == Operator::kSubtract ? negated : Negate(negated);
      }
      case Kind::kAnd:
      case Kind::kOr: {
        const Value left = Operand(node, 0, scope);
        return left.IsTrue() == (node.kind == Kind::kOr) ? left : Operand(node, 1, scope);
      }
      case Kind::kComparison:
        return EvaluateComparison(node, scope);
      case Kind::kConditional:
        if (Operand(node, 0, scope).IsTrue()) return Operand(node, 1, scope);
        return node.operands.size() > 2 ? Operand(node, 2, scope) : Undefined{"else", "an inline 'if'"};
      case Kind::kKeyword:
      case Kind::kSpread:
      case Kind::kSpreadKeywords:
      case Kind::kLink:
        return Operand(node, 0, scope);
      case Kind::kConstant:
        break;
    }
    return node.constant;
  }

  Value EvaluateList(const Expression& node, Scope& scope) {
    const size_t size = node.operands.size();
    auto* items = context_.Allocate<Value>(size);
    for (size_t i = 0; i < size; ++i) std::construct_at(items + i, Operand(node, i, scope));
    return List{items, static_cast<uint32_t>(size), node.kind == Kind::kList ? List::Kind::kList : List::Kind::kTuple};
  }

  Value EvaluateDict(const Expression& node, Scope& scope) {
    DictBuilder dict(context_);
    for (size_t i = 0; i < node.operands.size(); i += 2) {
      const Value key = Operand(node, i, scope);
      dict.Set(key, Operand(node, i + 1, scope));
    }
    return dict.Finish();
  }

  Value EvaluatePair(const Expression& node, Scope& scope) {
    const Value left = Operand(node, 0, scope);
    const Value right = Operand(node, 1, scope);
    return node.kind == Kind::kItem ? GetItem(context_, left, right) : Apply(context_, node.op, left, right);
  }

  Value EvaluateSlice(const Expression& node, Scope& scope) {
    const Value object = Operand(node, 0, scope);
    const Value start = Operand(node, 1, scope);
    const Value stop = Operand(node, 2, scope);
    return GetSlice(context_, object, start, stop, Operand(node, 3, scope));
  }

  Value EvaluateComparison(const Expression& node, Scope& scope) {
    Value left = Operand(node, 0, scope);
    for (size_t i = 1; i < node.operands.size(); ++i) {
      const Value right = Operand(node, i, scope);
      if (!Apply(context_, node.operands[i].op, left, right).IsTrue()) return false;
      left = right;
    }
    return true;
  }

  void EvaluateArguments(const Expression& node, Scope& scope, ArgumentList& arguments) {
    for (size_t i = 1; i < node.operands.size(); ++i) {
      const Value value = Operand(node, i, scope);
      const Kind kind = node.operands[i].kind;
      if (kind == Kind::kKeyword) {
        arguments.keywords.push_back({node.operands[i].text, value});
      } else if (kind == Kind::kSpread) {
        const List items = Iterate(context_, value);
        context_.Charge(items.size * sizeof(Value));
        for (const Value item : items) arguments.positional.push_back(item);
      } else if (kind == Kind::kSpreadKeywords) {
        for (const Value pair : Pairs(context_, value.Mapping())) {
          arguments.keywords.push_back({(*pair.If<List>())[0].Text(), (*pair.If<List>())[1]});
        }
      } else {
        arguments.positional.push_back(value);
      }
    }
  }

  Value EvaluateBuiltin(const Expression& node, Scope& scope, ArgumentList& arguments) {
    const Value input = Operand(node, 0, scope);
    if (node.builtin == nullptr) {
      Fail(UnknownBuiltinMessage(node.kind == Kind::kTest ? BuiltinKind::kTest : BuiltinKind::kFilter, node.text));
    }
    EvaluateArguments(node, scope, arguments);
    return Call::Invoke(context_, node.text, node.builtin, input, arguments.View());
  }

  Value EvaluateCall(const Expression& node, Scope& scope, ArgumentList& arguments) {
    const Value callee = Operand(node, 0, scope);
    EvaluateArguments(node, scope, arguments);
    if (const auto* closure = callee.If<const Closure*>()) return CallMacro(**closure, arguments.View());
    const auto* function = callee.If<Function>();
    if (function == nullptr) callee.FailExpecting("a macro or a function to call");
    const Value self = function->self == nullptr ? Value() : *function->self;
    return Call::Invoke(context_, function->name, function->builtin, self, arguments.View());
  }

  Value CallMacro(const Closure& closure, const Arguments& arguments) {
    const Macro& macro = *closure.macro;
    if (closure.scope->target == nullptr)
      Fail("'", macro.name, "' is called after the block that defines it has ended");
    Scope inner(closure.scope->target);
    BindParameters(macro, arguments, inner);
    TextBuilder out(context_);
    Run(macro.body, inner, out);
    return out.Finish();
  }

  void BindParameters(const Macro& macro, const Arguments& arguments, Scope& scope) {
    const auto& parameters = macro.parameters;
    const size_t given = std::min(arguments.positional.size(), parameters.size());
    context_.Step(parameters.size() * (1 + arguments.keywords.size()));
    for (size_t i = 0; i < given; ++i) scope.Set(parameters[i].name, arguments.positional[i]);
    if (macro.uses_varargs && !scope.Owns("varargs")) {
      scope.Set("varargs", MakeList(context_, arguments.positional.subspan(given), List::Kind::kTuple));
    } else if (arguments.positional.size() > given) {
      Fail("'", macro.name, "' takes at most ", given, " arguments, found ", arguments.positional.size());
    }

    const auto unbound = std::span(parameters).subspan(given);
    DictBuilder extra(context_);
    for (const auto& [name, value] : arguments.keywords) {
      if (name == "caller" || std::ranges::count(unbound, name, &Macro::Parameter::name) > 0) {
        scope.Set(name, value);
      } else if (macro.uses_kwargs) {
        extra.Set(String{name}, value);
      } else {
        Fail("'", macro.name, "' does not expect the argument '", name, "'");
      }
    }
    for (const auto& [name, fallback] : unbound) {
      if (!scope.Owns(name)) scope.Set(name, fallback ? Evaluate(*fallback, scope) : Undefined{name});
    }
    if (macro.uses_kwargs && !scope.Owns("kwargs")) scope.Set("kwargs", extra.Finish());
  }

  Context& context_;
};

}  // namespace

std::string RenderProgram(Context& context, const Program& program, std::span<const Keyword> variables) {
  Scope scope(nullptr);
  for (const auto& [name, value] : variables) scope.Set(name, value);
  TextBuilder out(context);
  Evaluator(context).Run(program.body, scope, out);
  return std::move(out).Release();
}

}  // namespace vlmc::jinja
