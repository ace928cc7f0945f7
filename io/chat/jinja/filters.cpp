// The filters that work on one string, number or whole value.
#include <algorithm>
#include <charconv>
#include <cmath>
#include <unordered_map>

#include "io/chat/jinja/builtins.hpp"
#include "io/chat/jinja/operators.hpp"
#include "io/chat/jinja/printing.hpp"
#include "io/chat/jinja/strings.hpp"
#include "io/tokenizer/unicode.hpp"

namespace troupe::jinja {
namespace {

// A string as it is, or that many spaces.
Text indentation(const Value& width, Call& call) {
  return width.text() ? *width.text() : printed(operate(Operator::multiply, Text(" "), width, call.budget()));
}

// As transformers defines it: json.dumps, with these parameters in this order.
Value tojson(const Value& input, Call& call) {
  JsonStyle style{.ensure_ascii = call.take_flag("ensure_ascii")};
  if (const Value indent = call.take("indent", None{}); !indent.is_none()) {
    style.indent = indentation(indent, call).bytes();
    style.item_separator = ",";
  }
  if (const Value given = call.take("separators", None{}); !given.is_none()) {
    const Items separators = call.items_of(given);
    if (separators.size() != 2) throw InputError("'tojson' needs two separators, not {}", separators.size());
    style.item_separator = separators[0].need_text().bytes();
    style.key_separator = separators[1].need_text().bytes();
  }
  style.sort_keys = call.take_flag("sort_keys");
  return to_json(input, style, call.budget());
}

Value or_default(const Value& input, Call& call) {
  const Value fallback = call.take("default_value", Text());
  const bool also_if_false = call.take_flag("boolean");
  return input.is_undefined() || (also_if_false && !input.truthy()) ? fallback : input;
}

Value length(const Value& input, Call&) { return static_cast<Integer>(input.length()); }

Value trim(const Value& input, Call& call) {
  const Text text = printed(input);
  call.budget().spend(text.steps());
  return strip(text, Side::both, call.take_text_or_none("chars"));
}

Value replace_filter(const Value& input, Call& call) {
  const Text text = printed(input);
  const Text old = printed(call.take("old"));
  const Text with = printed(call.take("new"));
  call.budget().spend(text.steps() + old.steps() + with.steps());
  return replace(text, old.bytes(), with, call.take_count("count"), call.budget());
}

Value indent(const Value& input, Call& call) {
  const Text margin = indentation(call.take("width", Integer(4)), call);
  const bool first = call.take_flag("first");
  const bool blank = call.take_flag("blank");
  Text text = input.need_text();
  text.append("\n");
  const std::vector<Text> lines = split_lines(text, false, call.budget());
  Text result;
  for (size_t i = 0; i < lines.size(); ++i) {
    if (i > 0) result.append("\n");
    if (i == 0 ? first : blank || !lines[i].empty()) result.append(margin);
    result.append(lines[i]);
  }
  return result;
}

Value safe(const Value& input, Call&) {
  Text text = printed(input);
  text.markup = true;
  return text;
}

Value escape(const Value& input, Call&) { return escape_html(printed(input)); }

template <Case wanted>
Value case_filter(const Value& input, Call&) {
  return change_case(printed(input), wanted);
}

// The whole string as a number, with Python's allowance for space, a plus sign and underscores.
template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  text = strip(text);
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  const auto digit_at = [&](size_t i) { return i < text.size() && text[i] >= '0' && text[i] <= '9'; };
  std::string digits;
  for (size_t i = 0; i < text.size(); ++i)
    if (text[i] != '_' || !digit_at(i - 1) || !digit_at(i + 1)) digits += text[i];
  Number number{};
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  if (end != digits.data() + digits.size() || error == std::errc::invalid_argument) return std::nullopt;
  if (error != std::errc()) throw InputError("the number '{}' is out of range", tokenizer::excerpt(text));
  return number;
}

std::optional<double> to_float(const Value& input) {
  input.need_defined();
  return input.text() ? parse_number<double>(input.text()->bytes()) : input.number();
}

Value float_filter(const Value& input, Call& call) {
  const Value fallback = call.take("default", 0.0);
  const std::optional<double> real = to_float(input);
  return real ? *real : fallback;
}

Value int_filter(const Value& input, Call& call) {
  Value fallback = call.take("default", Integer(0));
  if (input.integer()) return *input.integer();
  if (input.text())
    if (const auto whole = parse_number<int64_t>(input.text()->bytes())) return Integer(*whole);
  const std::optional<double> real = to_float(input);
  if (!real || !std::isfinite(*real)) return fallback;
  if (std::abs(*real) > 0x1p120) throw InputError("the number {} is out of range", *real);
  return static_cast<Integer>(*real);
}

Value round_filter(const Value& input, Call& call) {
  const Integer digits = call.take("precision", Integer(0)).need_integer();
  const std::string method = call.take_text_or_none("method").value_or("common");
  if (!input.number()) throw InputError("'round' needs a number, not {}", input.description());
  if (digits < 0 || digits > 20) throw InputError("rounding to {} digits is not supported", digits);
  const double real = *input.number();
  if (method == "common") {
    if (input.integer()) return *input.integer();
    return parse_number<double>(fmt::format("{:.{}f}", real, static_cast<int>(digits))).value_or(real);
  }
  if (method != "ceil" && method != "floor") throw InputError("'round' needs common, ceil or floor");
  const double scale = std::pow(10.0, static_cast<double>(digits));
  // Adding zero turns -0.0 into 0.0, as Python's way through an integer does.
  return (method == "ceil" ? std::ceil(real * scale) : std::floor(real * scale)) / scale + 0.0;
}

Value absolute(const Value& input, Call&) {
  const Value negated = negate(input);
  return std::signbit(*input.number()) ? negated : negate(negated);
}

Value format_filter(const Value& input, Call& call) {
  return format_with_percents(printed(input), call.take_positional(), call.budget());
}

const std::unordered_map<std::string_view, Value (*)(const Value&, Call&)>& all_filters() {
  static const std::unordered_map<std::string_view, Value (*)(const Value&, Call&)> filters = {
      {"abs", absolute},
      {"capitalize", case_filter<Case::capitalized>},
      {"count", length},
      {"d", or_default},
      {"default", or_default},
      {"e", escape},
      {"escape", escape},
      {"float", float_filter},
      {"format", format_filter},
      {"indent", indent},
      {"int", int_filter},
      {"length", length},
      {"lower", case_filter<Case::lower>},
      {"replace", replace_filter},
      {"round", round_filter},
      {"safe", safe},
      {"string", [](const Value& input, Call&) { return Value(printed(input)); }},
      {"title", case_filter<Case::title_words>},
      {"tojson", tojson},
      {"trim", trim},
      {"upper", case_filter<Case::upper>}};
  return filters;
}

}  // namespace

Value apply_filter(const Value& input, Call& call) {
  const auto filter = all_filters().find(call.callee());
  std::optional<Value> result =
      filter == all_filters().end() ? apply_sequence_filter(input, call) : filter->second(input, call);
  if (!result) throw InputError("the filter '{}' is not supported", tokenizer::excerpt(call.callee()));
  call.finish();
  call.budget().spend(1 + (input.text() ? input.steps() : 0) + result->steps());
  return std::move(*result);
}

}  // namespace troupe::jinja
