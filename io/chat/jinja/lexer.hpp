// Cuts a template into tokens, and removes whitespace as Jinja does with trim_blocks and lstrip_blocks.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "io/chat/jinja/value.hpp"

namespace troupe::jinja {

struct Token {
  enum class Kind {
    data,
    output_begin,
    output_end,
    block_begin,
    block_end,
    name,
    symbol,
    string,
    number,
    end
  };

  Kind kind;
  int line = 0;
  std::string text;  // Of a string, with its escapes resolved.
  Value number;
};

// The last token is an `end`. After an InputError, `line` says where it arose.
std::vector<Token> tokenize(std::string_view source, int& line);

}  // namespace troupe::jinja
