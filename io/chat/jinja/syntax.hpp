// The syntax tree of a template.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "io/chat/jinja/operators.hpp"

namespace troupe::jinja {

struct Expression {
  // With the operands of each.
  enum class Kind {
    constant,
    variable,
    list,         // The items.
    tuple,        // The items.
    dict,         // Keys and values in turn.
    attribute,    // The owner.
    item,         // The owner and the key.
    slice,        // The owner, start, stop and step.
    call,         // The callee, then the arguments.
    filter,       // The input, then the arguments.
    test,         // The input, then the arguments.
    negative,     // One.
    logical_not,  // One.
    logical_and,  // Two.
    logical_or,   // Two.
    operation,    // One more than `operators`. Several make a chain of comparisons.
    conditional,  // The condition and the two results.
    captured      // The text of the block that a `set` or `filter` tag encloses.
  };

  Kind kind = Kind::constant;
  int line = 0;
  int height = 1;
  std::string name;  // Of a variable, attribute, filter or test.
  Value constant;
  std::vector<Expression> operands;
  std::vector<Operator> operators;
  Items keywords;  // The names of the last arguments, or none for one that ** unpacks.
};

// What a `set` or `for` assigns to: a name, an attribute of a namespace, or a tuple of targets.
struct Target {
  std::string name;
  std::string attribute;
  std::vector<Target> parts;
};

struct Statement;
using Block = std::vector<Statement>;

struct Statement {
  enum class Kind {
    output,      // Writes expressions[0].
    branch,      // A block for each condition in `expressions`, and perhaps one more for `else`.
    loop,        // targets[0] in expressions[0], if expressions[1]; the body, and perhaps an `else` block.
    assign,      // targets[0] = expressions[0].
    capture,     // Runs the block, then assigns expressions[0] to targets[0], or writes it if there is none.
    with,        // Runs the block with each target set to its expression.
    macro,       // `targets` are the parameters, and `expressions` the defaults of the last ones.
    generation,  // Labels what the block writes.
    break_loop,
    continue_loop
  };

  Kind kind;
  int line = 0;
  std::string name;  // Of a macro.
  std::vector<Target> targets;
  std::vector<Expression> expressions;
  std::vector<Block> blocks;
};

struct Program {
  std::string origin;  // The file, for messages.
  Block body;
  bool marks_generation = false;
};

// Throws InputError, naming the origin and the line, for bad or unsupported syntax.
Program parse(std::string_view source, const std::string& origin);

}  // namespace troupe::jinja
