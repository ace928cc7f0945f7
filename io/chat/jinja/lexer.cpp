#include "io/chat/jinja/lexer.hpp"

#include <algorithm>
#include <charconv>

#include "io/chat/jinja/strings.hpp"
#include "io/tokenizer/unicode.hpp"

namespace troupe::jinja {
namespace {

using tokenizer::excerpt;

bool is_ascii_digit(char byte) { return byte >= '0' && byte <= '9'; }

bool is_name_byte(char byte) {
  return is_ascii_digit(byte) || byte == '_' || (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z');
}

// Every line ends in \n, but the last.
std::string with_plain_newlines(std::string_view source) {
  std::string text;
  for (size_t i = 0; i < source.size(); ++i)
    if (source.substr(i, 2) != "\r\n") text += source[i] == '\r' ? '\n' : source[i];
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

// Appends what the escape after a backslash stands for, and returns its length.
size_t unescape(std::string& out, std::string_view escape) {
  if (escape[0] == '\n') return 1;
  if (const size_t index = std::string_view("\\'\"abfnrtv").find(escape[0]); index != npos) {
    out += "\\'\"\a\b\f\n\r\t\v"[index];
    return 1;
  }
  const size_t width = escape[0] == 'x' ? 2 : escape[0] == 'u' ? 4 : escape[0] == 'U' ? 8 : 0;
  const std::string_view digits = width > 0 ? escape.substr(1, width) : escape.substr(0, 3);
  uint32_t code = 0;
  const size_t used =
      std::from_chars(digits.begin(), digits.end(), code, width > 0 ? 16 : 8).ptr - digits.begin();
  if (escape[0] == 'N' || (escape[0] & 0x80) != 0 || used < width || code > 0x10FFFF || (code >> 11) == 0x1B)
    throw InputError("the escape '\\{}' is not supported", excerpt(escape, width + 1));
  if (used == 0) {
    out += '\\';
    return 0;
  }
  tokenizer::append_character(out, code);
  return used + (width > 0 ? 1 : 0);
}

class Lexer {
 public:
  Lexer(std::string_view source, int& line) : rest_(source), line_(line) {}

  std::vector<Token> run() {
    while (!rest_.empty()) {
      size_t open = rest_.find('{');
      while (open != npos && rest_.substr(open + 1, 1).find_first_of("{%#") == npos)
        open = rest_.find('{', open + 1);
      read_data(std::min(open, rest_.size()));
      if (rest_.starts_with("{#"))
        skip_comment();
      else if (const size_t length = bare_tag(rest_, "raw"))
        read_raw(length);
      else if (!rest_.empty())
        read_tag();
    }
    add(Token::Kind::end);
    return std::move(tokens_);
  }

 private:
  void add(Token::Kind kind, std::string_view text = {}, const Value& number = {}) {
    tokens_.push_back({kind, line_, std::string(text), number});
  }

  void skip(size_t bytes) {
    if (bytes == 0) return;
    line_ += static_cast<int>(std::count(rest_.begin(), rest_.begin() + bytes, '\n'));
    at_line_start_ = rest_[bytes - 1] == '\n';
    rest_.remove_prefix(bytes);
  }

  void skip_whitespace() { skip(rest_.size() - strip(rest_, Side::left).size()); }

  static size_t opening_length(std::string_view tag) {
    return tag.substr(2, 1).find_first_of("+-") == 0 ? 3 : 2;
  }

  // The length of {% word %} at the start of the text, or 0.
  static size_t bare_tag(std::string_view text, std::string_view word) {
    if (!text.starts_with("{%")) return 0;
    std::string_view rest = strip(text.substr(opening_length(text)), Side::left);
    if (!rest.starts_with(word)) return 0;
    rest = strip(rest.substr(word.size()), Side::left);
    if (rest.starts_with('-') || rest.starts_with('+')) rest.remove_prefix(1);
    return rest.starts_with("%}") ? text.size() - rest.size() + 2 : 0;
  }

  // The text before a tag, less the whitespace that the tag removes.
  void read_data(size_t length) {
    std::string_view data = rest_.substr(0, length);
    if (const std::string_view tag = rest_.substr(length); !tag.empty()) {
      const size_t last_line = data.rfind('\n') + 1;
      if (tag.substr(2, 1) == "-") {
        data = strip(data, Side::right);
      } else if (tag.substr(2, 1) != "+" && tag[1] != '{' && (last_line > 0 || at_line_start_) &&
                 strip(data.substr(last_line)).empty()) {
        data = data.substr(0, last_line);
      }
    }
    if (!data.empty()) add(Token::Kind::data, data);
    skip(length);
  }

  // Skips to the end of a tag, and the whitespace that its `sign` removes after it.
  void close_tag(size_t length, char sign, bool trims_newline) {
    skip(length);
    if (sign == '-')
      skip_whitespace();
    else if (sign != '+' && trims_newline && rest_.starts_with('\n'))
      skip(1);
  }

  void skip_comment() {
    const size_t start = opening_length(rest_);
    const size_t close = rest_.find("#}", start);
    if (close == npos) throw InputError("a comment is never closed");
    close_tag(close + 2, close > start ? rest_[close - 1] : ' ', true);
  }

  void read_raw(size_t length) {
    close_tag(length, rest_[length - 3], false);
    size_t close = rest_.find("{%");
    while (close != npos && bare_tag(rest_.substr(close), "endraw") == 0) close = rest_.find("{%", close + 1);
    if (close == npos) throw InputError("'raw' is never closed by 'endraw'");
    read_data(close);
    length = bare_tag(rest_, "endraw");
    close_tag(length, rest_[length - 3], true);
  }

  void read_tag() {
    const bool block = rest_[1] == '%';
    const std::string_view closer = block ? "%}" : "}}";
    const int first_line = line_;
    add(block ? Token::Kind::block_begin : Token::Kind::output_begin, rest_.substr(0, 2));
    skip(opening_length(rest_));
    int open_braces = 0;
    for (skip_whitespace(); !rest_.empty(); skip_whitespace()) {
      const size_t sign = rest_[0] == '-' || (block && rest_[0] == '+') ? 1 : 0;
      if (open_braces == 0 && rest_.substr(sign).starts_with(closer)) {
        add(block ? Token::Kind::block_end : Token::Kind::output_end, closer);
        return close_tag(sign + 2, rest_[0], block);
      }
      open_braces += rest_[0] == '{' ? 1 : rest_[0] == '}' && open_braces > 0 ? -1 : 0;
      read_token();
    }
    line_ = first_line;
    throw InputError("a tag is never closed by '{}'", closer);
  }

  void read_token() {
    if (is_ascii_digit(rest_[0])) return read_number();
    if (rest_[0] == '"' || rest_[0] == '\'') return read_string();
    size_t length = std::find_if_not(rest_.begin(), rest_.end(), is_name_byte) - rest_.begin();
    const Token::Kind kind = length > 0 ? Token::Kind::name : Token::Kind::symbol;
    if (kind == Token::Kind::symbol) {
      constexpr std::string_view pairs[] = {"//", "**", "==", "!=", "<=", ">="};
      length = std::find(std::begin(pairs), std::end(pairs), rest_.substr(0, 2)) == std::end(pairs) ? 1 : 2;
      if (length == 1 && std::string_view("+-*/%~[](){}<>=.:|,").find(rest_[0]) == npos)
        throw InputError("unexpected character '{}'",
                         excerpt(rest_.substr(0, offset_of_character(rest_, 1))));
    }
    add(kind, rest_.substr(0, length));
    skip(length);
  }

  void read_string() {
    std::string text;
    size_t at = 1;
    while (at < rest_.size() && rest_[at] != rest_[0]) {
      if (rest_[at] == '\\' && at + 1 < rest_.size())
        at += 1 + unescape(text, rest_.substr(at + 1));
      else
        text += rest_[at++];
    }
    if (at == rest_.size()) throw InputError("a string is never closed");
    add(Token::Kind::string, text);
    skip(at + 1);
  }

  // The end of the digits from `at`, which single underscores may separate.
  size_t end_of_digits(size_t at) const {
    const auto digit_at = [&](size_t i) { return i < rest_.size() && is_ascii_digit(rest_[i]); };
    while (digit_at(at)) at += rest_.substr(at + 1, 1) == "_" && digit_at(at + 2) ? 2 : 1;
    return at;
  }

  void read_number() {
    const size_t whole = end_of_digits(0);
    size_t end = whole;
    const auto extend = [&](std::string_view lead) {
      const size_t digits = end + lead.size();
      if (rest_.substr(end).starts_with(lead) && end_of_digits(digits) > digits) end = end_of_digits(digits);
    };
    // After a dot, as in pair.0.1, a number is an index.
    if (tokens_.back().kind != Token::Kind::symbol || tokens_.back().text != ".") {
      extend(".");
      const size_t mantissa = end;
      for (const char* lead : {"e", "e+", "e-", "E", "E+", "E-"})
        if (end == mantissa) extend(lead);
    }
    std::string digits(rest_.substr(0, end));
    std::erase(digits, '_');
    int64_t integer = 0;
    double real = 0;
    const char* last = digits.data() + digits.size();
    const auto result = end == whole ? std::from_chars(digits.data(), last, integer)
                                     : std::from_chars(digits.data(), last, real);
    if (result.ec != std::errc()) throw InputError("the number {} is out of range", excerpt(digits));
    add(Token::Kind::number, digits, end == whole ? Value(Integer(integer)) : Value(real));
    skip(end);
  }

  std::string_view rest_;
  int& line_;
  bool at_line_start_ = true;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source, int& line) {
  line = 1;
  if (source.size() > max_template_bytes)
    throw InputError("the template is larger than the limit of {} MiB", max_template_bytes >> 20);
  if (const size_t bad = tokenizer::find_invalid_utf8(source); bad != npos) {
    line += static_cast<int>(std::count(source.begin(), source.begin() + bad, '\n'));
    throw InputError("'{}' is not UTF-8; save the template as UTF-8", excerpt(source.substr(bad), 12));
  }
  const std::string text = with_plain_newlines(source);
  return Lexer(text, line).run();
}

}  // namespace troupe::jinja
