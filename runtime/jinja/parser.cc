#include "runtime/jinja/parser.h"

#include <algorithm>
#include <utility>

#include "runtime/jinja/expression_parser.h"

namespace vlmc::jinja {
namespace {

using Kind = Expression::Kind;

class Parser : private ExpressionParser {
 public:
  explicit Parser(std::string_view source) : ExpressionParser(Tokenize(source)) {}

  Program Run() {
    Program program;
    while (Peek().kind != Token::Kind::kEnd) program.body.push_back(ParseStatement(""));
    if (!unknown_builtins_.empty()) FailAt(unknown_builtins_[0].line, unknown_builtins_[0].what());
    return program;
  }

 private:
  // Parses the end of the opening tag and then statements, up to the name of the tag `end` or of one in `middles`.
  Block ParseBlock(const Token& opening, std::initializer_list<std::string_view> middles = {}) {
    const Level level(*this);
    const std::string end = "end" + opening.text;
    Accept(":");
    Expect("%}");
    Block block;
    while (!At("{%") || !(At(end, 1) || std::ranges::any_of(middles, [&](auto word) { return At(word, 1); }))) {
      if (Peek().kind == Token::Kind::kEnd) FailAt(opening.line, "this '", opening.text, "' has no '", end, "'");
      block.push_back(ParseStatement(end));
    }
    Next();
    return block;
  }

  Block ParseLastBlock(const Token& opening) {
    Block block = ParseBlock(opening);
    Next();
    return block;
  }

  // The `else` block, if there is one, and the name of the end tag.
  Block ParseOtherwise(const Token& opening) { return Next().text == "else" ? ParseLastBlock(opening) : Block(); }

  // `end` is the tag that would close the enclosing statement.
  Statement ParseStatement(std::string_view end) {
    Statement statement{Peek().line};
    if (Peek().kind == Token::Kind::kText) {
      statement.node = Output{Node(Kind::kString, Next().text)};
    } else if (Accept("{{")) {
      statement.node = Output{ParseTuple()};
      Expect("}}");
    } else {
      Next();
      const bool under_condition = under_condition_;
      const bool in_loop = in_loop_;
      statement.node = ParseTag(end);
      under_condition_ = under_condition;
      in_loop_ = in_loop;
      Expect("%}");
    }
    return statement;
  }

  decltype(Statement::node) ParseTag(std::string_view end) {
    const Token& tag = Peek();
    const std::string name = ExpectName();
    if (name == "if") return ParseIf(tag);
    if (name == "for") return ParseFor(tag);
    if (name == "set") return ParseSet(tag);
    if (name == "with") return ParseWith(tag);
    if (name == "macro") return ParseMacro(tag);
    if (name == "call") return ParseCallBlock(tag);
    if (name == "filter") return ParseFilterBlock(tag);
    if (name == "generation") return With{.body = ParseFunctionBody(tag)};
    if (name == "break" || name == "continue") {
      if (!in_loop_) FailAt(tag.line, "'", name, "' is outside a loop");
      return name == "break" ? Flow::kBreak : Flow::kContinue;
    }
    if (!name.starts_with("end") && name != "else" && name != "elif") {
      FailAt(tag.line, "unknown or unsupported statement '", name, "'");
    }
    if (end.empty()) FailAt(tag.line, "'", name, "' has no statement to belong to");
    FailAt(tag.line, "expected '", end, "', found '", name, "'");
  }

  If ParseIf(const Token& tag) {
    under_condition_ = true;
    If node;
    do {
      node.branches.push_back({ParseTuple(/*allows_inline_if=*/false), ParseBlock(tag, {"elif", "else"})});
    } while (Accept("elif"));
    node.otherwise = ParseOtherwise(tag);
    return node;
  }

  For ParseFor(const Token& tag) {
    For node{.target = ParseTargets(/*allows_attribute=*/false)};
    Expect("in");
    node.items = ParseTuple(/*allows_inline_if=*/false);
    under_condition_ = false;
    if (Accept("if")) node.condition = ParseExpression();
    if (At("recursive")) FailAt(Peek().line, "recursive loops are not supported; use a recursive macro");
    const bool in_outer_loop = std::exchange(in_loop_, true);
    node.body = ParseBlock(tag, {"else"});
    in_loop_ = in_outer_loop;
    node.otherwise = ParseOtherwise(tag);
    return node;
  }

  Assignment ParseSet(const Token& tag) {
    Expression target = ParseTargets(/*allows_attribute=*/true);
    if (Accept("=")) return {std::move(target), ParseTuple()};
    under_condition_ = false;
    return {std::move(target), ParseMoreFilters(BodyText()), ParseLastBlock(tag)};
  }

  Output ParseFilterBlock(const Token& tag) {
    under_condition_ = false;
    return {ParseMoreFilters(ParseFilter(BodyText())), ParseLastBlock(tag)};
  }

  With ParseWith(const Token& tag) {
    With node;
    while (!At("%}")) {
      if (!node.assignments.empty()) Expect(",");
      Expression target = ParseTargets(/*allows_attribute=*/false);
      Expect("=");
      node.assignments.push_back({std::move(target), ParseExpression()});
    }
    under_condition_ = false;
    node.body = ParseLastBlock(tag);
    return node;
  }

  Macro ParseMacro(const Token& tag) {
    under_condition_ = false;
    Macro macro{.name = ExpectName(), .parameters = ParseParameters()};
    ParseMacroBody(tag, macro);
    return macro;
  }

  CallBlock ParseCallBlock(const Token& tag) {
    under_condition_ = false;
    CallBlock node{.caller = {.name = "caller"}};
    if (At("(")) node.caller.parameters = ParseParameters();
    node.call = ParseExpression();
    if (node.call.kind != Kind::kCall) FailAt(tag.line, "'call' must be followed by a call of a macro");
    ParseMacroBody(tag, node.caller);
    return node;
  }

  std::vector<Macro::Parameter> ParseParameters() {
    std::vector<Macro::Parameter> parameters;
    Expect("(");
    while (!Accept(")")) {
      if (!parameters.empty()) Expect(",");
      parameters.push_back({ExpectName()});
      if (Accept("=")) parameters.back().fallback = ParseExpression();
    }
    return parameters;
  }

  void ParseMacroBody(const Token& tag, Macro& macro) {
    const int varargs_before = varargs_mentions_;
    const int kwargs_before = kwargs_mentions_;
    macro.body = ParseFunctionBody(tag);
    macro.uses_varargs = varargs_mentions_ > varargs_before;
    macro.uses_kwargs = kwargs_mentions_ > kwargs_before;
  }

  // Jinja compiles such a body to a function, which `break` cannot leave.
  Block ParseFunctionBody(const Token& tag) {
    under_condition_ = false;
    in_loop_ = false;
    return ParseLastBlock(tag);
  }

  Expression BodyText() const { return Node(Kind::kName, std::string(kBodyVariable)); }

  Expression ParseMoreFilters(Expression input) {
    while (Accept("|")) input = ParseFilter(std::move(input));
    return input;
  }

  Expression ParseTargets(bool allows_attribute) {
    Expression first = ParseTarget(allows_attribute);
    if (!At(",")) return first;
    Expression tuple = Wrap(Node(Kind::kTuple), std::move(first));
    while (Accept(",") && !At(")")) Add(tuple, ParseTarget(allows_attribute));
    return tuple;
  }

  Expression ParseTarget(bool allows_attribute) {
    if (Accept("(")) {
      const Level level(*this);
      Expression targets = ParseTargets(/*allows_attribute=*/false);
      Expect(")");
      return targets;
    }
    Expression name = Node(Kind::kName, ExpectName());
    if (allows_attribute && Accept(".")) return Wrap(Node(Kind::kAttribute, ExpectName()), std::move(name));
    return name;
  }

  bool in_loop_ = false;
};

}  // namespace

Program ParseProgram(std::string_view source) { return Parser(source).Run(); }

}  // namespace vlmc::jinja
