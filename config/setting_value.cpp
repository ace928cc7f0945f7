#include "config/setting_value.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "config/compat/hjson.hpp"
#include "config/number.hpp"
#include "core/error.hpp"
#include "core/letter_case.hpp"

namespace troupe {
namespace {

// Reads one given value into the type of its field.
class ValueReader {
 public:
  ValueReader(const Declaration& declaration, const GivenValue& given)
      : declaration_(declaration), given_(given) {}

  void read(bool& field) const { field = truth_of(declaration_.name, given_); }

  void read(double& field) const { field = number("a number"); }

  void read(int64_t& field) const {
    const double value = number("a whole number");
    if (value != std::floor(value)) refuse("a whole number");
    field = static_cast<int64_t>(value);
  }

  void read(std::string& field) const {
    const std::vector<std::string_view>& choices = declaration_.choices;
    if (!choices.empty() && std::find(choices.begin(), choices.end(), given_.text) == choices.end()) {
      refuse(fmt::format("one of {}", fmt::join(choices, ", ")));
    }
    if (given_.text.empty() && !declaration_.default_text().empty()) refuse("a value");
    field = given_.text;
  }

  void read(std::vector<std::string>& field) const { field = items_of(declaration_.name, given_); }

  template <class T>
  void read(std::optional<T>& field) const {
    read(field.emplace());
  }

 private:
  double number(std::string_view kind) const {
    const std::optional<double> value = parse_number(given_.text);
    if (!value) refuse(kind);
    const Declaration::Bounds& bounds = declaration_.bounds;
    if (*value < bounds.low || (bounds.low_open && *value == bounds.low)) {
      refuse(fmt::format("{} {} {}", kind, bounds.low_open ? "above" : "no less than", bounds.low));
    }
    if (*value > bounds.high || (bounds.high_open && *value == bounds.high)) {
      refuse(fmt::format("{} {} {}", kind, bounds.high_open ? "below" : "no more than", bounds.high));
    }
    return *value;
  }

  [[noreturn]] void refuse(std::string_view wanted) const {
    throw InputError("{} is '{}' (from {}); it takes {}", declaration_.name, given_.text, given_.origin,
                     wanted);
  }

  const Declaration& declaration_;
  const GivenValue& given_;
};

// A token such as [CLS] is no array.
bool is_array(const std::string& text) {
  const size_t bracket = text.find_first_not_of(" \t\r\n");
  if (bracket == std::string::npos || text[bracket] != '[') return false;
  const size_t first = text.find_first_not_of(" \t\r\n", bracket + 1);
  return first != std::string::npos && (text[first] == '"' || text[first] == '\'' || text[first] == ']');
}

std::vector<std::string> split_at_commas(const std::string& text) {
  std::vector<std::string> items(1);
  int open_brackets = 0;
  for (const char letter : text) {
    if (std::string_view("([{<").find(letter) != std::string_view::npos) ++open_brackets;
    if (std::string_view(")]}>").find(letter) != std::string_view::npos && open_brackets > 0) --open_brackets;
    letter == ',' && open_brackets == 0 ? void(items.emplace_back()) : items.back().push_back(letter);
  }
  if (items.size() == 1) return items;
  for (std::string& item : items) {
    item.erase(item.find_last_not_of(' ') + 1);
    item.erase(0, item.find_first_not_of(' '));
  }
  std::erase(items, "");
  return items.empty() ? std::vector{text} : items;
}

}  // namespace

std::vector<std::string_view> words_of(std::string_view text) {
  std::vector<std::string_view> words;
  while (!text.empty()) {
    const size_t end = std::min(text.find(' '), text.size());
    if (end > 0) words.push_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return words;
}

std::optional<bool> parse_truth(const std::string& text) {
  const std::string word = lower_case(text);
  for (const char* yes : {"true", "yes", "on", "t", "y", "1"}) {
    if (word == yes) return true;
  }
  for (const char* no : {"false", "no", "off", "f", "n", "0"}) {
    if (word == no) return false;
  }
  return std::nullopt;
}

bool truth_of(std::string_view name, const GivenValue& given) {
  const std::optional<bool> truth = parse_truth(given.text);
  if (!truth)
    throw InputError("{} is '{}' (from {}); it takes true or false", name, given.text, given.origin);
  return *truth;
}

std::vector<std::string> items_of(std::string_view name, const GivenValue& given) {
  if (given.text.empty()) return {};
  if (!is_array(given.text)) return split_at_commas(given.text);
  std::vector<std::string> items;
  for (ConfigNode& item : read_hjson(given.text, fmt::format("{} (from {})", name, given.origin)).items) {
    if (!item.is(ConfigNode::Kind::scalar) || item.text.empty()) {
      throw InputError("{} is '{}' (from {}); each item must be text, and not empty", name, given.text,
                       given.origin);
    }
    items.push_back(std::move(item.text));
  }
  return items;
}

std::string list_text(const std::vector<std::string>& items) {
  std::vector<std::string> quoted(items.size());
  std::ranges::transform(items, quoted.begin(), json_string);
  return fmt::format("[{}]", fmt::join(quoted, ", "));
}

void read_value(const Declaration& declaration, const GivenValue& given, Settings& settings) {
  const ValueReader reader(declaration, given);
  std::visit([&](auto member) { reader.read(settings.*member); }, declaration.field);
}

void read_values(const GivenSettings& given, Settings& settings, Refusals& refusals) {
  for (const auto& entry : given) {
    if (const Declaration* declaration = find_declaration(entry.first))
      refusals.attempt([&] { read_value(*declaration, entry.second, settings); });
  }
}

}  // namespace troupe
