// The methods of strings, lists, dicts and loops.
#include <algorithm>
#include <unordered_map>

#include "io/chat/jinja/builtins.hpp"
#include "io/chat/jinja/operators.hpp"
#include "io/chat/jinja/printing.hpp"
#include "io/chat/jinja/strings.hpp"
#include "io/tokenizer/unicode.hpp"

namespace troupe::jinja {
namespace {

Value list_of(std::vector<Text> texts) {
  return {Items(std::make_move_iterator(texts.begin()), std::make_move_iterator(texts.end())), Flavor::list};
}

template <Side side>
Value strip_method(const Text& self, Call& call) {
  return strip(self, side, call.take_text_or_none("chars"));
}

template <Side from>
Value split_method(const Text& self, Call& call) {
  const std::optional<std::string> separator = call.take_text_or_none("sep");
  return list_of(split(self, separator, call.take_count("maxsplit"), from, call.budget()));
}

template <Case wanted>
Value case_method(const Text& self, Call&) {
  return change_case(self, wanted);
}

template <bool (*holds)(char32_t)>
Value all_characters(const Text& self, Call&) {
  for (size_t offset = 0; offset < self.size();)
    if (!holds(tokenizer::next_character(self.bytes(), offset))) return false;
  return !self.empty();
}

bool is_letter_or_number(char32_t character) {
  return is_letter(character) || tokenizer::is_numeric(character);
}

template <Side side>
Value has_affix(const Text& self, Call& call) {
  const Value given = call.take("affix");
  const bool several = given.sequence() && given.sequence()->flavor == Flavor::tuple;
  for (const Value& affix : several ? given.items() : Items{given}) {
    call.budget().spend(affix.steps());
    const std::string_view bytes = affix.need_text().bytes();
    if (side == Side::left ? self.bytes().starts_with(bytes) : self.bytes().ends_with(bytes)) return true;
  }
  return false;
}

template <Side side>
Value remove_affix(const Text& self, Call& call) {
  const Value given = call.take("affix");
  const std::string_view affix = given.need_text().bytes();
  if (side == Side::left) return self.slice(self.bytes().starts_with(affix) ? affix.size() : 0, self.size());
  return self.slice(0, self.size() - (self.bytes().ends_with(affix) ? affix.size() : 0));
}

template <Side from>
Value partition(const Text& self, Call& call) {
  const Value separator = call.take("sep");
  std::vector<Text> parts = split(self, separator.need_text().bytes(), 1, from, call.budget());
  if (parts.size() == 1)
    parts.insert(from == Side::left ? parts.end() : parts.begin(), 2, Text());
  else
    parts.insert(parts.begin() + 1, self.slice(parts[0].size(), self.size() - parts[1].size()));
  return {Items(parts.begin(), parts.end()), Flavor::tuple};
}

// find, rfind, index and rindex.
template <Side from, bool required>
Value search(const Text& self, Call& call) {
  const Value part = call.take("sub");
  const auto length = static_cast<Integer>(count_characters(self.bytes()));
  const Integer given = call.take("start", Integer(0)).need_integer();
  const Integer start = given < 0 ? std::max<Integer>(0, given + length) : given;
  if (start <= length) {
    if (part.need_text().empty()) return from == Side::left ? start : length;
    const Text rest = self.slice(offset_of_character(self.bytes(), static_cast<size_t>(start)), self.size());
    const std::vector<Text> parts = split(rest, part.text()->bytes(), 1, from, call.budget());
    if (parts.size() == 2) return start + static_cast<Integer>(count_characters(parts[0].bytes()));
  }
  if (required) throw InputError("'{}' does not find its string", call.callee());
  return Integer(-1);
}

Value count_method(const Text& self, Call& call) {
  const Value given = call.take("sub");
  const std::string_view part = given.need_text().bytes();
  if (part.empty()) return static_cast<Integer>(count_characters(self.bytes()) + 1);
  Integer count = 0;
  for (size_t at = 0; (at = find_text(self.bytes(), part, at)) != npos; at += part.size()) ++count;
  return count;
}

Value replace_method(const Text& self, Call& call) {
  const Value old = call.take("old");
  const Value with = call.take("new");
  return replace(self, old.need_text().bytes(), with.need_text(), call.take_count("count"), call.budget());
}

Value join_method(const Text& self, Call& call) {
  Text joined;
  bool first = true;
  for (const Value& item : call.items_of(call.take("iterable"))) {
    if (!std::exchange(first, false)) joined.append(self);
    joined.append(item.need_text());
  }
  return joined;
}

Value format_method(const Text& self, Call& call) {
  return format_with_braces(self, call.take_positional(), Dict{call.take_named()}, call.budget());
}

Value lines_method(const Text& self, Call& call) {
  return list_of(split_lines(self, call.take_flag("keepends"), call.budget()));
}

const std::unordered_map<std::string_view, Value (*)(const Text&, Call&)>& string_methods() {
  static const std::unordered_map<std::string_view, Value (*)(const Text&, Call&)> methods = {
      {"capitalize", case_method<Case::capitalized>},
      {"count", count_method},
      {"endswith", has_affix<Side::right>},
      {"find", search<Side::left, false>},
      {"format", format_method},
      {"index", search<Side::left, true>},
      {"isalnum", all_characters<is_letter_or_number>},
      {"isalpha", all_characters<is_letter>},
      {"isdecimal", all_characters<is_digit>},
      {"isdigit", all_characters<is_digit>},
      {"isspace", all_characters<is_whitespace>},
      {"join", join_method},
      {"lower", case_method<Case::lower>},
      {"lstrip", strip_method<Side::left>},
      {"partition", partition<Side::left>},
      {"removeprefix", remove_affix<Side::left>},
      {"removesuffix", remove_affix<Side::right>},
      {"replace", replace_method},
      {"rfind", search<Side::right, false>},
      {"rindex", search<Side::right, true>},
      {"rpartition", partition<Side::right>},
      {"rsplit", split_method<Side::right>},
      {"rstrip", strip_method<Side::right>},
      {"split", split_method<Side::left>},
      {"splitlines", lines_method},
      {"startswith", has_affix<Side::left>},
      {"strip", strip_method<Side::both>},
      {"title", case_method<Case::title>},
      {"upper", case_method<Case::upper>}};
  return methods;
}

std::string_view among(std::string_view name, std::initializer_list<std::string_view> names) {
  const auto* found = std::find(names.begin(), names.end(), name);
  return found == names.end() ? std::string_view() : *found;
}

Value dict_method(const Value& self, Call& call) {
  const Entries& entries = self.dict()->entries;
  const std::string_view name = call.callee();
  if (name == "copy") return self;
  if (name == "get") {
    const Value* found = find_entry(entries, call.take("key"), call.budget());
    const Value fallback = call.take("default", None{});
    return found ? *found : fallback;
  }
  Items items;
  for (const auto& [key, value] : entries)
    items.push_back(name == "keys" ? key : name == "values" ? value : Value({key, value}, Flavor::tuple));
  return {std::move(items), Flavor::view};
}

Value sequence_method(const Value& self, Call& call) {
  if (call.callee() == "copy") return self;
  const Items& items = self.sequence()->items;
  const Value wanted = call.take("value");
  const auto matches = [&](const Value& item) { return equal(item, wanted, call.budget()); };
  if (call.callee() == "count")
    return static_cast<Integer>(std::count_if(items.begin(), items.end(), matches));
  const auto found = std::find_if(items.begin(), items.end(), matches);
  if (found == items.end()) throw InputError("'index' does not find its value");
  return static_cast<Integer>(found - items.begin());
}

Value evaluate_method(const Value& self, Call& call) {
  const std::string_view name = call.callee();
  if (self.text() && string_methods().contains(name)) return string_methods().at(name)(*self.text(), call);
  if (self.dict() && name != "fromkeys") return dict_method(self, call);
  if (self.sequence()) return sequence_method(self, call);
  if (name != "cycle") throw InputError("the method '{}' is not supported", name);
  const Items values = call.take_positional();
  if (values.empty()) throw InputError("'cycle' needs values");
  return values[self.loop()->index % values.size()];
}

}  // namespace

std::string_view find_method(const Value& owner, std::string_view name) {
  if (owner.dict()) return among(name, {"get", "items", "keys", "values", "copy", "fromkeys"});
  if (owner.loop()) return among(name, {"cycle", "changed"});
  if (owner.sequence() && owner.sequence()->indexable()) return among(name, {"count", "index", "copy"});
  if (!owner.text()) return {};
  if (const auto method = string_methods().find(name); method != string_methods().end()) return method->first;
  return among(name, {"casefold", "center", "encode", "expandtabs", "format_map", "isascii", "isidentifier",
                      "islower", "isnumeric", "isprintable", "istitle", "isupper", "ljust", "maketrans",
                      "rjust", "swapcase", "translate", "zfill"});
}

bool changes_its_owner(const Value& owner, std::string_view name) {
  if (owner.dict()) return !among(name, {"clear", "pop", "popitem", "setdefault", "update"}).empty();
  return owner.sequence() &&
         !among(name, {"append", "clear", "extend", "insert", "pop", "remove", "reverse", "sort"}).empty();
}

Value call_method(const Value& self, Call& call) {
  Value result = evaluate_method(self, call);
  call.finish();
  call.budget().spend(self.steps() + result.steps());
  return result;
}

}  // namespace troupe::jinja
