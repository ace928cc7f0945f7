// The parsers' place in the tokens.
#pragma once

#include "io/chat/jinja/lexer.hpp"
#include "io/tokenizer/unicode.hpp"

namespace troupe::jinja {

class TokenStream {
 public:
  explicit TokenStream(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  const Token& peek(size_t ahead = 0) const { return tokens_[std::min(next_ + ahead, tokens_.size() - 1)]; }
  const Token& take() { return tokens_[std::min(next_++, tokens_.size() - 1)]; }

  bool at(Token::Kind kind) const { return peek().kind == kind; }

  // A word is a name or a symbol.
  bool at(std::string_view word, size_t ahead = 0) const {
    const Token& token = peek(ahead);
    return (token.kind == Token::Kind::name || token.kind == Token::Kind::symbol) && token.text == word;
  }

  bool accept(std::string_view word) {
    if (!at(word)) return false;
    ++next_;
    return true;
  }

  void expect(std::string_view word) {
    if (!accept(word)) refuse(fmt::format("'{}'", word));
  }

  const std::string& expect(Token::Kind kind, std::string_view wanted) {
    if (!at(kind)) refuse(wanted);
    return take().text;
  }

  [[noreturn]] void refuse(std::string_view wanted) const {
    throw InputError("{} is expected, not '{}'", wanted, tokenizer::excerpt(peek().text, 30));
  }

  // Of blocks and brackets together.
  int depth = 0;

 private:
  std::vector<Token> tokens_;
  size_t next_ = 0;
};

}  // namespace troupe::jinja
