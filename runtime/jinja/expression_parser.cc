#include "runtime/jinja/expression_parser.h"

#include <algorithm>
#include <utility>

#include "absl/strings/numbers.h"
#include "runtime/jinja/builtins.h"

namespace vlmc::jinja {
namespace {

using Kind = Expression::Kind;

struct Spelling {
  std::string_view symbol;
  Operator op;
  int precedence = 0;
};

constexpr Spelling kArithmetic[] = {{"+", Operator::kAdd, 0},         {"-", Operator::kSubtract, 0},
                                    {"~", Operator::kConcatenate, 1}, {"*", Operator::kMultiply, 2},
                                    {"/", Operator::kDivide, 2},      {"//", Operator::kFloorDivide, 2},
                                    {"%", Operator::kModulo, 2},      {"**", Operator::kPower, 3}};

constexpr Spelling kComparisons[] = {
    {"==", Operator::kEqual},  {"!=", Operator::kNotEqual},     {"<", Operator::kLess}, {"<=", Operator::kLessEqual},
    {">", Operator::kGreater}, {">=", Operator::kGreaterEqual}, {"in", Operator::kIn},  {"not", Operator::kNotIn}};

void CheckNesting(int levels, int line) {
  if (levels > kMaxNesting) FailAt(line, "nesting is deeper than the limit of ", kMaxNesting, " levels");
}

}  // namespace

ExpressionParser::Level::Level(ExpressionParser& parser) : parser_(parser) {
  CheckNesting(++parser_.nesting_, parser_.Peek().line);
}

const Token& ExpressionParser::Peek(size_t ahead) const {
  return tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
}

const Token& ExpressionParser::Next() {
  const Token& token = Peek();
  ++position_;
  return token;
}

bool ExpressionParser::At(std::string_view word, size_t ahead) const {
  const Token& token = Peek(ahead);
  return (token.kind == Token::Kind::kSymbol || token.kind == Token::Kind::kName) && token.text == word;
}

bool ExpressionParser::Accept(std::string_view word) {
  if (!At(word)) return false;
  Next();
  return true;
}

void ExpressionParser::Expect(std::string_view word) {
  if (!Accept(word)) FailExpecting(absl::StrCat("'", word, "'"));
}

std::string ExpressionParser::ExpectName() {
  if (Peek().kind != Token::Kind::kName) FailExpecting("a name");
  return Next().text;
}

void ExpressionParser::FailExpecting(std::string_view expected) const {
  FailAt(Peek().line, "expected ", expected, ", found '", Peek().text, "'");
}

Expression ExpressionParser::Node(Kind kind, std::string text) const {
  return {.kind = kind, .line = tokens_[position_ - 1].line, .text = std::move(text)};
}

Expression ExpressionParser::Wrap(Expression parent, Expression operand) {
  Add(parent, std::move(operand));
  return parent;
}

void ExpressionParser::Add(Expression& parent, Expression operand) {
  parent.height = std::max(parent.height, operand.height + 1);
  CheckNesting(parent.height, parent.line);
  parent.operands.push_back(std::move(operand));
}

Expression ExpressionParser::ParseTuple(bool allows_inline_if) {
  const auto parse_item = [&] { return allows_inline_if ? ParseExpression() : ParseOr(); };
  Expression first = parse_item();
  if (!At(",")) return first;
  Expression tuple = Wrap(Node(Kind::kTuple), std::move(first));
  while (Accept(",") && !At(")") && !At("}}") && !At("%}")) Add(tuple, parse_item());
  return tuple;
}

Expression ExpressionParser::ParseExpression() {
  const Level level(*this);
  const auto unknown_before = std::ssize(unknown_builtins_);
  Expression value = ParseOr();
  while (Accept("if")) {
    Expression conditional = Node(Kind::kConditional);
    Add(conditional, ParseOr());
    Add(conditional, std::move(value));
    if (Accept("else")) Add(conditional, ParseExpression());
    value = std::move(conditional);
    unknown_builtins_.erase(unknown_builtins_.begin() + unknown_before, unknown_builtins_.end());
  }
  return value;
}

Expression ExpressionParser::ParseOr() {
  Expression left = ParseAnd();
  while (Accept("or")) {
    left = Wrap(Node(Kind::kOr), std::move(left));
    Add(left, ParseAnd());
  }
  return left;
}

Expression ExpressionParser::ParseAnd() {
  Expression left = ParseNot();
  while (Accept("and")) {
    left = Wrap(Node(Kind::kAnd), std::move(left));
    Add(left, ParseNot());
  }
  return left;
}

Expression ExpressionParser::ParseNot() {
  if (!Accept("not")) return ParseComparison();
  const Level level(*this);
  Expression negation = Node(Kind::kNot);
  Add(negation, ParseNot());
  return negation;
}

Expression ExpressionParser::ParseComparison() {
  Expression left = ParseArithmetic();
  for (bool chained = false;; chained = true) {
    const auto* match = std::ranges::find_if(kComparisons, [&](const Spelling& s) { return At(s.symbol); });
    if (match == std::end(kComparisons)) return left;
    Next();
    if (match->op == Operator::kNotIn) Expect("in");
    if (!chained) left = Wrap(Node(Kind::kComparison), std::move(left));
    Expression link = Node(Kind::kLink);
    link.op = match->op;
    Add(link, ParseArithmetic());
    Add(left, std::move(link));
  }
}

Expression ExpressionParser::ParseArithmetic(int lowest_precedence) {
  Expression left = ParseUnary(/*takes_filters=*/true);
  while (true) {
    const auto* match = std::ranges::find_if(kArithmetic, [&](const Spelling& s) { return At(s.symbol); });
    if (match == std::end(kArithmetic) || match->precedence < lowest_precedence) return left;
    Next();
    left = Wrap(Node(Kind::kBinary), std::move(left));
    left.op = match->op;
    Add(left, ParseArithmetic(match->precedence + 1));
  }
}

Expression ExpressionParser::ParseUnary(bool takes_filters) {
  Expression value;
  if (At("-") || At("+")) {
    const Level level(*this);
    const Operator op = Next().text == "-" ? Operator::kSubtract : Operator::kAdd;
    value = Node(Kind::kSign);
    value.op = op;
    Add(value, ParseUnary(/*takes_filters=*/false));
  } else {
    value = ParsePostfix(ParsePrimary());
  }
  while (takes_filters && (At("|") || At("is"))) {
    value = Next().text == "|" ? ParseFilter(std::move(value)) : ParseTest(std::move(value));
  }
  return value;
}

Expression ExpressionParser::ParsePrimary() {
  if (Peek().kind == Token::Kind::kName) return ParseName();
  if (Peek().kind == Token::Kind::kInteger || Peek().kind == Token::Kind::kFloat) return ParseNumber();
  if (Peek().kind == Token::Kind::kString) {
    std::string text;
    while (Peek().kind == Token::Kind::kString) text += Next().text;
    return Node(Kind::kString, std::move(text));
  }
  if (Accept("[")) return ParseCollection(Kind::kList, "]");
  if (Accept("{")) return ParseCollection(Kind::kDict, "}");
  if (!Accept("(")) FailExpecting("an expression");
  Expression inner = At(")") ? Node(Kind::kTuple) : ParseTuple();
  Expect(")");
  return inner;
}

Expression ExpressionParser::ParseName() {
  const std::string& name = Next().text;
  Expression node = Node(Kind::kConstant);
  if (name == "true" || name == "True") {
    node.constant = true;
  } else if (name == "false" || name == "False") {
    node.constant = false;
  } else if (name != "none" && name != "None") {
    node = Node(Kind::kName, name);
    if (name == "varargs") ++varargs_mentions_;
    if (name == "kwargs") ++kwargs_mentions_;
  }
  return node;
}

Expression ExpressionParser::ParseNumber() {
  const Token& token = Next();
  Expression node = Node(Kind::kConstant);
  if (double real = 0; token.kind == Token::Kind::kFloat && absl::SimpleAtod(token.text, &real)) {
    node.constant = real;
  } else if (int64_t integer = 0; absl::SimpleAtoi(token.text, &integer)) {
    node.constant = integer;
  } else {
    FailAt(token.line, "the integer ", token.text, " does not fit in 64 bits");
  }
  return node;
}

Expression ExpressionParser::ParseCollection(Kind kind, std::string_view closing) {
  Expression collection = Node(kind);
  while (!At(closing)) {
    Add(collection, ParseExpression());
    if (kind == Kind::kDict) {
      Expect(":");
      Add(collection, ParseExpression());
    }
    if (!Accept(",")) break;
  }
  Expect(closing);
  return collection;
}

Expression ExpressionParser::ParsePostfix(Expression object) {
  while (true) {
    if (Accept("[")) {
      object = ParseSubscript(std::move(object));
    } else if (Accept("(")) {
      object = Wrap(Node(Kind::kCall), std::move(object));
      ParseArguments(object);
    } else if (!Accept(".")) {
      return object;
    } else if (Peek().kind == Token::Kind::kInteger) {
      object = Wrap(Node(Kind::kItem), std::move(object));
      Add(object, ParseNumber());
    } else {
      object = Wrap(Node(Kind::kAttribute, ExpectName()), std::move(object));
    }
  }
}

Expression ExpressionParser::ParseSubscript(Expression object) {
  const auto parse_bound = [&] { return At(":") || At("]") ? Node(Kind::kConstant) : ParseExpression(); };
  Expression subscript = Wrap(Node(Kind::kItem), std::move(object));
  Add(subscript, parse_bound());
  if (Accept(":")) {
    subscript.kind = Kind::kSlice;
    Add(subscript, parse_bound());
    Add(subscript, Accept(":") ? parse_bound() : Node(Kind::kConstant));
  }
  Expect("]");
  return subscript;
}

void ExpressionParser::ParseArguments(Expression& call) {
  while (!At(")")) {
    if (Accept("*")) {
      Add(call, Wrap(Node(Kind::kSpread), ParseExpression()));
    } else if (Accept("**")) {
      Add(call, Wrap(Node(Kind::kSpreadKeywords), ParseExpression()));
    } else if (At("=", 1)) {
      Expression keyword = Node(Kind::kKeyword, ExpectName());
      Next();
      Add(call, Wrap(std::move(keyword), ParseExpression()));
    } else {
      Add(call, ParseExpression());
    }
    if (!Accept(",")) break;
  }
  Expect(")");
}

Expression ExpressionParser::ParseBuiltinName(Kind kind, Expression input) {
  Expression node = Wrap(Node(kind, ExpectName()), std::move(input));
  const BuiltinKind builtin_kind = kind == Kind::kFilter ? BuiltinKind::kFilter : BuiltinKind::kTest;
  node.builtin = FindBuiltin(builtin_kind, node.text);
  if (node.builtin == nullptr && !under_condition_) {
    unknown_builtins_.emplace_back(node.line, UnknownBuiltinMessage(builtin_kind, node.text));
  }
  return node;
}

Expression ExpressionParser::ParseFilter(Expression input) {
  Expression filter = ParseBuiltinName(Kind::kFilter, std::move(input));
  if (Accept("(")) ParseArguments(filter);
  return filter;
}

Expression ExpressionParser::ParseTest(Expression input) {
  const bool negated = Accept("not");
  Expression test = ParseBuiltinName(Kind::kTest, std::move(input));
  if (Accept("(")) {
    ParseArguments(test);
  } else if (At("[") || At("{") || (Peek().kind != Token::Kind::kSymbol && !At("else") && !At("or") && !At("and"))) {
    Add(test, ParsePostfix(ParsePrimary()));  // `x is divisibleby 3`
  }
  if (negated) return Wrap(Node(Kind::kNot), std::move(test));
  return test;
}

}  // namespace vlmc::jinja
