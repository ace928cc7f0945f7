// Runs a parsed template.
#pragma once

#include "io/chat/jinja/syntax.hpp"

namespace troupe::jinja {

// Of two variables with one name, the later counts.
using Variables = std::vector<std::pair<std::string_view, Value>>;

// The output keeps the labels of the strings that went into it, and gains `turn` and `generation` labels.
// Throws InputError, naming the template and the line. Any number of threads may run one program.
Text render(const Program& program, Variables variables);

}  // namespace troupe::jinja
