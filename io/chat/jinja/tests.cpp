// The tests that follow `is`.
#include <unordered_map>

#include "io/chat/jinja/builtins.hpp"
#include "io/chat/jinja/operators.hpp"
#include "io/chat/jinja/printing.hpp"
#include "io/chat/jinja/strings.hpp"
#include "io/tokenizer/unicode.hpp"

namespace troupe::jinja {
namespace {

template <Operator operation>
bool compares(const Value& input, Call& call) {
  return operate(operation, input, call.take("other"), call.budget()).truthy();
}

bool leaves(const Value& input, const Value& divisor, Integer rest, Call& call) {
  return equal(operate(Operator::modulo, input, divisor, call.budget()), rest, call.budget());
}

template <bool (*wanted)(char32_t), bool (*unwanted)(char32_t)>
bool has_only_case(const Value& input, Call& call) {
  const Text text = printed(input);
  call.budget().spend(text.steps());
  bool found = false;
  for (size_t offset = 0; offset < text.size();) {
    const char32_t character = tokenizer::next_character(text.bytes(), offset);
    if (unwanted(character)) return false;
    found = found || wanted(character);
  }
  return found;
}

bool is_same(const Value& input, Call& call) {
  const Value other = call.take("other");
  if (input.dict() || input.sequence())
    return input.dict() == other.dict() && input.sequence() == other.sequence();
  return !input.is_undefined() && input.is_boolean() == other.is_boolean() &&
         input.is_float() == other.is_float() && equal(input, other, call.budget());
}

// An undefined value has a length of 0, and can be looped over and called as far as Python can tell.
bool is_sequence(const Value& input, Call&) {
  return input.text() || input.dict() || input.is_undefined() ||
         (input.sequence() && input.sequence()->indexable());
}

bool is_iterable(const Value& input, Call& call) {
  return is_sequence(input, call) || input.sequence() || input.loop();
}

const std::unordered_map<std::string_view, bool (*)(const Value&, Call&)>& all_tests() {
  static const std::unordered_map<std::string_view, bool (*)(const Value&, Call&)> tests = {
      {"defined", [](const Value& input, Call&) { return !input.is_undefined(); }},
      {"undefined", [](const Value& input, Call&) { return input.is_undefined(); }},
      {"none", [](const Value& input, Call&) { return input.is_none(); }},
      {"boolean", [](const Value& input, Call&) { return input.is_boolean(); }},
      {"true", [](const Value& input, Call&) { return input.is_boolean() && input.truthy(); }},
      {"false", [](const Value& input, Call&) { return input.is_boolean() && !input.truthy(); }},
      {"integer", [](const Value& input, Call&) { return input.integer() && !input.is_boolean(); }},
      {"float", [](const Value& input, Call&) { return input.is_float(); }},
      {"number", [](const Value& input, Call&) { return input.number().has_value(); }},
      {"string", [](const Value& input, Call&) { return input.text() != nullptr; }},
      {"mapping", [](const Value& input, Call&) { return input.dict() != nullptr; }},
      {"callable", [](const Value& input, Call&) { return input.callable() || input.is_undefined(); }},
      {"sequence", is_sequence},
      {"iterable", is_iterable},
      {"odd", [](const Value& input, Call& call) { return leaves(input, Integer(2), 1, call); }},
      {"even", [](const Value& input, Call& call) { return leaves(input, Integer(2), 0, call); }},
      {"divisibleby",
       [](const Value& input, Call& call) { return leaves(input, call.take("num"), 0, call); }},
      {"lower", has_only_case<is_lower, is_upper>},
      {"upper", has_only_case<is_upper, is_lower>},
      {"sameas", is_same},
      {"in", compares<Operator::in>},
      {"==", compares<Operator::equal>},
      {"eq", compares<Operator::equal>},
      {"equalto", compares<Operator::equal>},
      {"!=", compares<Operator::not_equal>},
      {"ne", compares<Operator::not_equal>},
      {"<", compares<Operator::less>},
      {"lt", compares<Operator::less>},
      {"lessthan", compares<Operator::less>},
      {"<=", compares<Operator::less_or_equal>},
      {"le", compares<Operator::less_or_equal>},
      {">", compares<Operator::greater>},
      {"gt", compares<Operator::greater>},
      {"greaterthan", compares<Operator::greater>},
      {">=", compares<Operator::greater_or_equal>},
      {"ge", compares<Operator::greater_or_equal>}};
  return tests;
}

}  // namespace

bool apply_test(const Value& input, Call& call) {
  const auto test = all_tests().find(call.callee());
  if (test == all_tests().end())
    throw InputError("the test '{}' is not supported", tokenizer::excerpt(call.callee()));
  const bool result = test->second(input, call);
  call.finish();
  return result;
}

}  // namespace troupe::jinja
