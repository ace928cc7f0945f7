// Python's arithmetic and comparisons.
#pragma once

#include "io/chat/jinja/value.hpp"

namespace troupe::jinja {

enum class Operator {
  add,
  subtract,
  multiply,
  divide,
  floor_divide,
  modulo,
  power,
  concatenate,
  equal,
  not_equal,
  less,
  less_or_equal,
  greater,
  greater_or_equal,
  in,
  not_in
};

// In the order of Operator.
constexpr std::string_view operator_symbols[] = {"+",  "-",  "*", "/",  "//", "%",  "**", "~",
                                                 "==", "!=", "<", "<=", ">",  ">=", "in", "not in"};

Value operate(Operator operation, const Value& left, const Value& right, Budget& budget);
Value negate(const Value& value);

bool equal(const Value& left, const Value& right, Budget& budget);
bool less(const Value& left, const Value& right, Budget& budget);

// Null if the key is not there.
const Value* find_entry(const Entries& entries, const Value& key, Budget& budget);
void set_entry(Entries& entries, const Value& key, const Value& value, Budget& budget);

}  // namespace troupe::jinja
