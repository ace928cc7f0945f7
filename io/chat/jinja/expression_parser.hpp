// Parses expressions, with Jinja's precedence.
#pragma once

#include "io/chat/jinja/syntax.hpp"
#include "io/chat/jinja/token_stream.hpp"

namespace troupe::jinja {

Expression parse_expression(TokenStream& tokens);

// One expression, or several with commas. The heads of `if` and `for` take no conditional, so that a
// following `if` is theirs.
Expression parse_tuple(TokenStream& tokens, bool with_conditional = true);

// name(arguments), applied to `input`.
Expression parse_filter(TokenStream& tokens, Expression input);

}  // namespace troupe::jinja
