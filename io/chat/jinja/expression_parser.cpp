#include "io/chat/jinja/expression_parser.hpp"

#include <algorithm>

namespace troupe::jinja {
namespace {

void attach(Expression& parent, Expression operand) {
  parent.height = std::max(parent.height, operand.height + 1);
  if (parent.height > max_expression_height)
    throw InputError("an expression chains more than the limit of {} operations", max_expression_height);
  parent.operands.push_back(std::move(operand));
}

class ExpressionParser {
 public:
  explicit ExpressionParser(TokenStream& tokens) : tokens_(tokens) {}

  Expression tuple(bool with_conditional) {
    Expression first = with_conditional ? conditional() : disjunction();
    if (!tokens_.at(",")) return first;
    Expression all = node(Expression::Kind::tuple, std::move(first));
    while (tokens_.accept(",") && !tokens_.at(")") && !tokens_.at(Token::Kind::block_end) &&
           !tokens_.at(Token::Kind::output_end)) {
      attach(all, with_conditional ? conditional() : disjunction());
    }
    return all;
  }

  Expression conditional() {
    Expression result = disjunction();
    while (tokens_.accept("if")) {
      const Descent descent = descend();
      Expression choice = node(Expression::Kind::conditional, disjunction());
      attach(choice, std::move(result));
      attach(choice, tokens_.accept("else") ? conditional() : constant(Undefined{}));
      result = std::move(choice);
    }
    return result;
  }

  Expression filter(Expression input) {
    Expression result = node(Expression::Kind::filter, std::move(input));
    result.name = tokens_.expect(Token::Kind::name, "the name of a filter");
    if (tokens_.accept("(")) arguments(result);
    return result;
  }

 private:
  Descent descend() { return {tokens_.depth, max_nesting, "blocks and brackets"}; }

  Expression node(Expression::Kind kind) const { return {.kind = kind, .line = tokens_.peek().line}; }

  Expression node(Expression::Kind kind, Expression operand) const {
    Expression parent = node(kind);
    attach(parent, std::move(operand));
    return parent;
  }

  Expression constant(Value value) const {
    return {.line = tokens_.peek().line, .constant = std::move(value)};
  }

  Expression logical(Expression::Kind kind, std::string_view word,
                     Expression (ExpressionParser::*operand)()) {
    Expression result = (this->*operand)();
    while (tokens_.accept(word)) {
      result = node(kind, std::move(result));
      attach(result, (this->*operand)());
    }
    return result;
  }

  Expression disjunction() {
    return logical(Expression::Kind::logical_or, "or", &ExpressionParser::conjunction);
  }
  Expression conjunction() {
    return logical(Expression::Kind::logical_and, "and", &ExpressionParser::negation);
  }

  Expression negation() {
    if (!tokens_.accept("not")) return comparison();
    const Descent descent = descend();
    return node(Expression::Kind::logical_not, negation());
  }

  std::optional<Operator> accept_operator(Operator first, Operator last) {
    for (auto index = static_cast<int>(first); index <= static_cast<int>(last); ++index)
      if (tokens_.accept(operator_symbols[index])) return static_cast<Operator>(index);
    if (last != Operator::not_in || !tokens_.at("not") || !tokens_.at("in", 1)) return std::nullopt;
    tokens_.take();
    tokens_.take();
    return Operator::not_in;
  }

  Expression comparison() {
    Expression result = arithmetic(0);
    bool chained = false;
    while (const auto operation = accept_operator(Operator::equal, Operator::not_in)) {
      if (!std::exchange(chained, true)) result = node(Expression::Kind::operation, std::move(result));
      result.operators.push_back(*operation);
      attach(result, arithmetic(0));
    }
    return result;
  }

  // Every level binds from the left, even **.
  Expression arithmetic(size_t level) {
    constexpr std::pair<Operator, Operator> levels[] = {{Operator::add, Operator::subtract},
                                                        {Operator::concatenate, Operator::concatenate},
                                                        {Operator::multiply, Operator::modulo},
                                                        {Operator::power, Operator::power}};
    if (level == std::size(levels)) return filtered(unary());
    Expression result = arithmetic(level + 1);
    while (const auto operation = accept_operator(levels[level].first, levels[level].second)) {
      result = node(Expression::Kind::operation, std::move(result));
      result.operators.push_back(*operation);
      attach(result, arithmetic(level + 1));
    }
    return result;
  }

  Expression unary() {
    const Descent descent = descend();
    if (tokens_.accept("-")) return node(Expression::Kind::negative, unary());
    if (tokens_.accept("+"))
      return node(Expression::Kind::negative, node(Expression::Kind::negative, unary()));
    return postfixed(primary());
  }

  Expression filtered(Expression result) {
    const Descent descent = descend();
    while (tokens_.at("|") || tokens_.at("is"))
      result = tokens_.take().text == "|" ? filter(std::move(result)) : test(std::move(result));
    return result;
  }

  Expression test(Expression input) {
    const bool negated = tokens_.accept("not");
    Expression result = node(Expression::Kind::test, std::move(input));
    result.name = tokens_.expect(Token::Kind::name, "the name of a test");
    const bool word =
        tokens_.at(Token::Kind::name) && !tokens_.at("else") && !tokens_.at("or") && !tokens_.at("and");
    if (tokens_.accept("("))
      arguments(result);
    else if (word || tokens_.at(Token::Kind::string) || tokens_.at(Token::Kind::number) || tokens_.at("[") ||
             tokens_.at("{"))
      attach(result, postfixed(primary()));
    return negated ? node(Expression::Kind::logical_not, std::move(result)) : std::move(result);
  }

  Expression postfixed(Expression result) {
    while (true) {
      if (tokens_.accept("(")) {
        result = node(Expression::Kind::call, std::move(result));
        arguments(result);
      } else if (tokens_.accept("[")) {
        result = subscript(std::move(result));
      } else if (!tokens_.accept(".")) {
        return result;
      } else if (tokens_.at(Token::Kind::number)) {
        result = node(Expression::Kind::item, std::move(result));
        attach(result, constant(tokens_.take().number));
      } else {
        result = node(Expression::Kind::attribute, std::move(result));
        result.name = tokens_.expect(Token::Kind::name, "the name of an attribute");
      }
    }
  }

  Expression subscript(Expression owner) {
    Expression result = node(Expression::Kind::item, std::move(owner));
    attach(result, tokens_.at(":") ? constant(None{}) : conditional());
    if (tokens_.at(":")) {
      result.kind = Expression::Kind::slice;
      for (int part = 0; part < 2; ++part) {
        const bool given = tokens_.accept(":") && !tokens_.at(":") && !tokens_.at("]");
        attach(result, given ? conditional() : constant(None{}));
      }
    }
    tokens_.expect("]");
    return result;
  }

  // Reads items up to the closing bracket. A comma may follow the last.
  template <class Read>
  void items_until(std::string_view closer, const Read& read) {
    while (!tokens_.at(closer)) {
      read();
      if (!tokens_.accept(",")) break;
    }
    tokens_.expect(closer);
  }

  void arguments(Expression& call) {
    items_until(")", [&] {
      if (tokens_.at("*")) throw InputError("unpacking arguments with '*' is not supported");
      if (tokens_.accept("**")) {
        call.keywords.emplace_back(None{});
      } else if (tokens_.at(Token::Kind::name) && tokens_.at("=", 1)) {
        call.keywords.push_back(string_value(tokens_.take().text));
        tokens_.take();
      } else if (!call.keywords.empty()) {
        tokens_.refuse("an argument with a name");
      }
      attach(call, conditional());
    });
  }

  Expression word() {
    Expression result = node(Expression::Kind::variable);
    result.name = tokens_.take().text;
    if (result.name == "true" || result.name == "True") return constant(true);
    if (result.name == "false" || result.name == "False") return constant(false);
    if (result.name == "none" || result.name == "None") return constant(None{});
    return result;
  }

  Expression primary() {
    if (tokens_.at(Token::Kind::name)) return word();
    if (tokens_.at(Token::Kind::number)) return constant(tokens_.take().number);
    if (tokens_.at(Token::Kind::string)) {
      Text text;
      while (tokens_.at(Token::Kind::string)) text.append(tokens_.take().text);
      return constant(std::move(text));
    }
    if (tokens_.accept("(")) {
      Expression inner = tokens_.at(")") ? node(Expression::Kind::tuple) : tuple(true);
      tokens_.expect(")");
      return inner;
    }
    if (!tokens_.at("[") && !tokens_.at("{")) tokens_.refuse("an expression");
    const bool list = tokens_.take().text == "[";
    Expression result = node(list ? Expression::Kind::list : Expression::Kind::dict);
    items_until(list ? "]" : "}", [&] {
      attach(result, conditional());
      if (list) return;
      tokens_.expect(":");
      attach(result, conditional());
    });
    return result;
  }

  TokenStream& tokens_;
};

}  // namespace

Expression parse_expression(TokenStream& tokens) { return ExpressionParser(tokens).conditional(); }

Expression parse_tuple(TokenStream& tokens, bool with_conditional) {
  return ExpressionParser(tokens).tuple(with_conditional);
}

Expression parse_filter(TokenStream& tokens, Expression input) {
  return ExpressionParser(tokens).filter(std::move(input));
}

}  // namespace troupe::jinja
