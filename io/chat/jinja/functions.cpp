// The global functions of Jinja and transformers.
#include <array>
#include <ctime>

#include "io/chat/jinja/builtins.hpp"
#include "io/chat/jinja/operators.hpp"
#include "io/chat/jinja/printing.hpp"
#include "io/tokenizer/unicode.hpp"

namespace troupe::jinja {
namespace {

// The limit of Jinja's sandbox.
constexpr size_t max_range = 100'000;

Value make_range(Call& call) {
  const Integer first = call.take("stop").need_integer();
  const std::optional<Value> second = call.take_if_given("");
  const Integer step = call.take("", Integer(1)).need_integer();
  if (step == 0) throw InputError("a range has a step of zero");
  const Integer stop = second ? second->need_integer() : first;
  Items numbers;
  for (Integer i = second ? first : 0; step > 0 ? i < stop : i > stop; i += step) {
    if (numbers.size() == max_range) throw InputError("a range is longer than the limit of {}", max_range);
    numbers.emplace_back(i);
  }
  return {std::move(numbers), Flavor::range};
}

Entries take_entries(Call& call) {
  Entries entries;
  if (const std::optional<Value> source = call.take_if_given(""); source && source->dict()) {
    entries = source->dict()->entries;
  } else if (source) {
    for (const Value& item : call.items_of(*source)) {
      const Items pair = call.items_of(item);
      if (pair.size() != 2) throw InputError("'{}' needs pairs, not {} values", call.callee(), pair.size());
      set_entry(entries, pair[0], pair[1], call.budget());
    }
  }
  for (const auto& [key, value] : call.take_named()) set_entry(entries, key, value, call.budget());
  return entries;
}

// It is always midnight on Friday, 26 July 2024, so that a row's tokens do not depend on the day of the run.
Value format_date(const Value& format) {
  constexpr std::tm date{.tm_mday = 26, .tm_mon = 6, .tm_year = 124, .tm_wday = 5, .tm_yday = 207};
  constexpr std::string_view known = "aAbBcCdDeFgGhHIjklmMnpPrRStTuUVwWxXyY%";
  const std::string_view bytes = format.need_text().bytes();
  Text out;
  for (size_t offset = 0; offset < bytes.size();) {
    const size_t mark = std::min(bytes.size(), bytes.find('%', offset));
    out.append(bytes.substr(offset, mark - offset));
    if (mark == bytes.size()) break;
    const std::string field(bytes.substr(mark, bytes.substr(mark).starts_with("%-") ? 3 : 2));
    offset = mark + field.size();
    if (field == "%z" || field == "%Z") continue;
    if (field.size() < 2 || known.find(field.back()) == std::string_view::npos)
      throw InputError("the date field '{}' is not supported", tokenizer::excerpt(field));
    std::array<char, 64> buffer{};
    out.append({buffer.data(), std::strftime(buffer.data(), buffer.size(), field.c_str(), &date)});
  }
  return out;
}

Value evaluate_function(Call& call, std::deque<Namespace>& namespaces) {
  const std::string_view name = call.callee();
  if (name == "range") return make_range(call);
  if (name == "dict") return Value(take_entries(call));
  if (name == "namespace") return Value(&namespaces.emplace_back(Namespace{{take_entries(call)}}));
  if (name == "strftime_now") return format_date(call.take("format"));
  if (name != "raise_exception") throw InputError("the function '{}' is not supported", name);
  throw Raised("{}", tokenizer::excerpt(printed(call.take("message")).bytes(), 1000));
}

}  // namespace

bool is_function(std::string_view name) {
  return name == "range" || name == "dict" || name == "namespace" || name == "strftime_now" ||
         name == "raise_exception" || name == "cycler" || name == "joiner" || name == "lipsum";
}

Value call_function(Call& call, std::deque<Namespace>& namespaces) {
  Value result = evaluate_function(call, namespaces);
  call.finish();
  call.budget().spend(result.steps());
  return result;
}

}  // namespace troupe::jinja
