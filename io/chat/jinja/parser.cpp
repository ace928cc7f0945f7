// Parses a whole template.
#include <algorithm>

#include "io/chat/jinja/expression_parser.hpp"
#include "io/chat/jinja/syntax.hpp"

namespace troupe::jinja {
namespace {

class Parser {
 public:
  explicit Parser(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  // Reads statements, and stops at the name of the first tag that is one of `closers`.
  Block block(std::initializer_list<std::string_view> closers) {
    Block statements;
    while (!tokens_.at(Token::Kind::end)) {
      const Token& token = tokens_.take();
      Statement statement{Statement::Kind::output, token.line};
      if (token.kind == Token::Kind::data) {
        statement.expressions.push_back({.line = token.line, .constant = string_value(token.text)});
      } else if (token.kind == Token::Kind::output_begin) {
        statement.expressions.push_back(parse_tuple(tokens_));
        tokens_.expect(Token::Kind::output_end, "'}}'");
      } else if (std::any_of(closers.begin(), closers.end(), [&](auto name) { return tokens_.at(name); })) {
        break;
      } else {
        tag(statement);
        tokens_.expect(Token::Kind::block_end, "'%}'");
      }
      statements.push_back(std::move(statement));
    }
    return statements;
  }

  int line() const { return tokens_.peek().line; }
  bool marks_generation() const { return marks_generation_; }

 private:
  void tag(Statement& statement) {
    const std::string& name = tokens_.expect(Token::Kind::name, "the name of a tag");
    if (name == "if") return branch(statement);
    if (name == "for") return loop(statement);
    if (name == "set") return assignment(statement);
    if (name == "filter") return capture(statement, "endfilter");
    if (name == "with") return with(statement);
    if (name == "macro") return macro(statement);
    if (name == "generation") {
      statement.kind = Statement::Kind::generation;
      marks_generation_ = true;
      return function_body(statement, "endgeneration");
    }
    if (name == "break" || name == "continue") {
      if (!in_loop_) throw InputError("'{}' is outside a loop", name);
      statement.kind = name == "break" ? Statement::Kind::break_loop : Statement::Kind::continue_loop;
      return;
    }
    if (name.starts_with("end") || name == "else" || name == "elif")
      throw InputError("'{}' does not belong to the tag that is open here", tokenizer::excerpt(name));
    throw InputError("the tag '{}' is not supported", tokenizer::excerpt(name));
  }

  // Ends the tag, adds the block that follows it, and returns which closer came. The last is the end tag.
  std::string_view body(Statement& statement, std::initializer_list<std::string_view> closers) {
    const Descent descent(tokens_.depth, max_nesting, "blocks and brackets");
    tokens_.accept(":");
    tokens_.expect(Token::Kind::block_end, "'%}'");
    statement.blocks.push_back(block(closers));
    if (tokens_.at(Token::Kind::end))
      throw InputError("the tag on line {} is never closed by '{}'", statement.line, *std::rbegin(closers));
    return tokens_.take().text;
  }

  // A body that Jinja makes a function of, so that it cannot leave a loop around it.
  void function_body(Statement& statement, std::string_view closer) {
    const bool outer = std::exchange(in_loop_, false);
    body(statement, {closer});
    in_loop_ = outer;
  }

  void branch(Statement& statement) {
    statement.kind = Statement::Kind::branch;
    std::string_view closer = "elif";
    while (closer == "elif") {
      statement.expressions.push_back(parse_tuple(tokens_, false));
      closer = body(statement, {"elif", "else", "endif"});
    }
    if (closer == "else") body(statement, {"endif"});
  }

  void loop(Statement& statement) {
    statement.kind = Statement::Kind::loop;
    statement.targets.push_back(targets());
    tokens_.expect("in");
    statement.expressions.push_back(parse_tuple(tokens_, false));
    if (tokens_.accept("if")) statement.expressions.push_back(parse_expression(tokens_));
    if (tokens_.at("recursive")) throw InputError("a 'recursive' loop is not supported");
    const bool outer = std::exchange(in_loop_, true);
    const std::string_view closer = body(statement, {"else", "endfor"});
    in_loop_ = outer;
    if (closer == "else") body(statement, {"endfor"});
  }

  void assignment(Statement& statement) {
    statement.targets.push_back(targets());
    if (!tokens_.accept("=")) return capture(statement, "endset");
    statement.kind = Statement::Kind::assign;
    statement.expressions.push_back(parse_tuple(tokens_));
  }

  void capture(Statement& statement, std::string_view closer) {
    statement.kind = Statement::Kind::capture;
    Expression result{.kind = Expression::Kind::captured, .line = statement.line};
    if (statement.targets.empty()) result = parse_filter(tokens_, std::move(result));
    while (tokens_.accept("|")) result = parse_filter(tokens_, std::move(result));
    statement.expressions.push_back(std::move(result));
    body(statement, {closer});
  }

  void with(Statement& statement) {
    statement.kind = Statement::Kind::with;
    while (!tokens_.at(Token::Kind::block_end)) {
      if (!statement.targets.empty()) tokens_.expect(",");
      statement.targets.push_back(targets());
      tokens_.expect("=");
      statement.expressions.push_back(parse_expression(tokens_));
    }
    body(statement, {"endwith"});
  }

  void macro(Statement& statement) {
    statement.kind = Statement::Kind::macro;
    statement.name = tokens_.expect(Token::Kind::name, "the name of a macro");
    tokens_.expect("(");
    while (!tokens_.accept(")")) {
      if (!statement.targets.empty()) tokens_.expect(",");
      statement.targets.push_back({tokens_.expect(Token::Kind::name, "the name of a parameter")});
      if (tokens_.accept("="))
        statement.expressions.push_back(parse_expression(tokens_));
      else if (!statement.expressions.empty())
        tokens_.refuse("a default, as for the parameter before,");
    }
    function_body(statement, "endmacro");
  }

  Target target() {
    if (tokens_.accept("(")) {
      const Descent descent(tokens_.depth, max_nesting, "blocks and brackets");
      Target inner = targets();
      tokens_.expect(")");
      return inner;
    }
    Target named{tokens_.expect(Token::Kind::name, "a name to assign to")};
    if (tokens_.accept(".")) named.attribute = tokens_.expect(Token::Kind::name, "the name of an attribute");
    return named;
  }

  Target targets() {
    Target first = target();
    if (!tokens_.at(",")) return first;
    Target all;
    all.parts.push_back(std::move(first));
    while (tokens_.accept(",") && !tokens_.at(")")) all.parts.push_back(target());
    return all;
  }

  TokenStream tokens_;
  bool in_loop_ = false;
  bool marks_generation_ = false;
};

}  // namespace

Program parse(std::string_view source, const std::string& origin) {
  int line = 1;
  std::optional<Parser> parser;
  try {
    parser.emplace(tokenize(source, line));
    Block body = parser->block({});
    return {origin, std::move(body), parser->marks_generation()};
  } catch (const InputError& error) {
    throw InputError("the chat template {}, line {}: {}; mend it, or name another with chat_template_path",
                     origin, parser ? parser->line() : line, error.what());
  }
}

}  // namespace troupe::jinja
