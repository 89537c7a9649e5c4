#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/jinja/ast.h"
#include "runtime/jinja/error.h"
#include "runtime/jinja/lexer.h"

namespace vlmc::jinja {

// The token cursor and the grammar of expressions. The parser of statements builds on it.
class ExpressionParser {
 protected:
  // Holds one level of nesting while it lives.
  class Level {
   public:
    explicit Level(ExpressionParser& parser);
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;
    ~Level() { --parser_.nesting_; }

   private:
    ExpressionParser& parser_;
  };

  explicit ExpressionParser(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  const Token& Peek(size_t ahead = 0) const;
  const Token& Next();
  // These match symbols and names, never strings or text.
  bool At(std::string_view word, size_t ahead = 0) const;
  bool Accept(std::string_view word);
  void Expect(std::string_view word);
  std::string ExpectName();
  [[noreturn]] void FailExpecting(std::string_view expected) const;

  Expression Node(Expression::Kind kind, std::string text = "") const;
  static Expression Wrap(Expression parent, Expression operand);
  static void Add(Expression& parent, Expression operand);

  Expression ParseExpression();
  // One expression, or several with commas. After `if` and `in` an inline `if` needs parentheses.
  Expression ParseTuple(bool allows_inline_if = true);
  // One filter, from its name on.
  Expression ParseFilter(Expression input);

  // Jinja lets an unknown filter or test pass until it is reached if it stands directly under a condition.
  bool under_condition_ = false;
  std::vector<SyntaxError> unknown_builtins_;
  int varargs_mentions_ = 0;
  int kwargs_mentions_ = 0;

 private:
  Expression ParseOr();
  Expression ParseAnd();
  Expression ParseNot();
  Expression ParseComparison();
  Expression ParseArithmetic(int lowest_precedence = 0);
  Expression ParseUnary(bool takes_filters);
  Expression ParsePrimary();
  Expression ParseName();
  Expression ParseNumber();
  Expression ParseCollection(Expression::Kind kind, std::string_view closing);
  Expression ParsePostfix(Expression object);
  Expression ParseSubscript(Expression object);
  Expression ParseTest(Expression input);
  Expression ParseBuiltinName(Expression::Kind kind, Expression input);
  void ParseArguments(Expression& call);

  std::vector<Token> tokens_;
  size_t position_ = 0;
  int nesting_ = 0;
};

}  // namespace vlmc::jinja
