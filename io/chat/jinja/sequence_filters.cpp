// The filters that work on the items of a sequence or dict.
#include <algorithm>
#include <charconv>
#include <unordered_map>

#include "io/chat/jinja/access.hpp"
#include "io/chat/jinja/builtins.hpp"
#include "io/chat/jinja/operators.hpp"
#include "io/chat/jinja/printing.hpp"
#include "io/chat/jinja/strings.hpp"

namespace troupe::jinja {
namespace {

// Follows a path such as "function.name" or "parts.0". A path of none gives the item itself.
Value follow(Value item, const Value& path, Call& call, const Value& fallback = None{}) {
  if (path.is_none()) return item;
  const auto step = [&](const Value& key) {
    item = item_of(item, key, call.budget());
    if (item.is_undefined() && !fallback.is_none()) item = fallback;
  };
  if (!path.text()) {
    step(path);
    return item;
  }
  call.budget().spend(path.steps());
  for (const Text& part : split(*path.text(), ".", -1, Side::left, call.budget())) {
    const std::string_view name = part.bytes();
    uint32_t index = 0;
    const auto [end, error] = std::from_chars(name.begin(), name.end(), index);
    step(end == name.end() && error == std::errc() ? Value(Integer(index)) : Value(part));
  }
  return item;
}

Value sort_key(const Value& value, bool case_sensitive, Call& call) {
  if (case_sensitive || !value.text()) return value;
  call.budget().spend(value.steps());
  return change_case(*value.text(), Case::lower);
}

// Each item after its key. Takes the parameters case_sensitive and attribute.
Entries take_keyed(const Value& input, Call& call) {
  const bool case_sensitive = call.take_flag("case_sensitive");
  const Value path = call.take("attribute", None{});
  if (path.text() && path.text()->bytes().find(',') != std::string_view::npos)
    throw InputError("'{}' by several attributes is not supported", call.callee());
  Entries keyed;
  for (const Value& item : call.items_of(input))
    keyed.emplace_back(sort_key(follow(item, path, call), case_sensitive, call), item);
  return keyed;
}

// Equal keys are not compared, so that they may be of a type that has no order.
Value sorted(Entries keyed, bool reverse, Call& call) {
  std::stable_sort(keyed.begin(), keyed.end(), [&](const auto& left, const auto& right) {
    if (equal(left.first, right.first, call.budget())) return false;
    return reverse ? less(right.first, left.first, call.budget())
                   : less(left.first, right.first, call.budget());
  });
  Items items;
  for (auto& entry : keyed) items.push_back(std::move(entry.second));
  return {std::move(items), Flavor::list};
}

Value sort(const Value& input, Call& call) {
  const bool reverse = call.take_flag("reverse");
  return sorted(take_keyed(input, call), reverse, call);
}

const Entries& need_entries(const Value& input, const Call& call) {
  if (!input.dict()) throw InputError("'{}' needs a dict, not {}", call.callee(), input.description());
  return input.dict()->entries;
}

Value dictsort(const Value& input, Call& call) {
  const bool case_sensitive = call.take_flag("case_sensitive");
  const std::string by = call.take_text_or_none("by").value_or("key");
  if (by != "key" && by != "value") throw InputError("'dictsort' sorts by key or by value");
  Entries keyed;
  for (const auto& [key, value] : need_entries(input, call))
    keyed.emplace_back(sort_key(by == "key" ? key : value, case_sensitive, call),
                       Value({key, value}, Flavor::tuple));
  return sorted(std::move(keyed), call.take_flag("reverse"), call);
}

Value items_filter(const Value& input, Call& call) {
  Items pairs;
  if (!input.is_undefined())
    for (const auto& [key, value] : need_entries(input, call))
      pairs.emplace_back(Items{key, value}, Flavor::tuple);
  return {std::move(pairs), Flavor::generator};
}

Value unique(const Value& input, Call& call) {
  Entries seen;
  Items items;
  for (const auto& [key, item] : take_keyed(input, call)) {
    set_entry(seen, key, None{}, call.budget());
    if (seen.size() > items.size()) items.push_back(item);
  }
  return {std::move(items), Flavor::generator};
}

template <bool largest>
Value extreme(const Value& input, Call& call) {
  const Entries keyed = take_keyed(input, call);
  if (keyed.empty()) return {};
  const auto before = [&](const auto& left, const auto& right) {
    return less(left.first, right.first, call.budget());
  };
  return largest ? std::max_element(keyed.begin(), keyed.end(), before)->second
                 : std::min_element(keyed.begin(), keyed.end(), before)->second;
}

Value sum(const Value& input, Call& call) {
  const Value path = call.take("attribute", None{});
  Value total = call.take("start", Integer(0));
  for (const Value& item : call.items_of(input))
    total = operate(Operator::add, total, follow(item, path, call), call.budget());
  return total;
}

Value join(const Value& input, Call& call) {
  const Text separator = printed(call.take("d", Text()));
  call.budget().spend(separator.steps());
  const Value path = call.take("attribute", None{});
  Text joined;
  bool first = true;
  for (const Value& item : call.items_of(input)) {
    if (!std::exchange(first, false)) joined.append(separator);
    print(joined, follow(item, path, call));
  }
  return joined;
}

bool is_generator(const Value& value) {
  return value.sequence() && value.sequence()->flavor == Flavor::generator;
}

Value first_item(const Value& input, Call& call) {
  if (is_generator(input)) {
    const Sequence& generator = *input.sequence();
    return generator.used < generator.items.size() ? generator.items[generator.used++] : Value();
  }
  if (input.text()) return item_of(input, Integer(0), call.budget());
  const Items items = call.items_of(input);
  return items.empty() ? Value() : items.front();
}

Value last_item(const Value& input, Call& call) {
  if (is_generator(input)) throw InputError("a generator has no last item");
  if (input.text()) return item_of(input, Integer(-1), call.budget());
  const Items items = call.items_of(input);
  return items.empty() ? Value() : items.back();
}

Value reverse_filter(const Value& input, Call& call) {
  if (input.text()) return slice_of(input, None{}, None{}, Integer(-1), call.budget());
  const Items items = call.items_of(input);
  return {Items(items.rbegin(), items.rend()), is_generator(input) ? Flavor::list : Flavor::generator};
}

// These filters take none, as any false value, for an empty list.
Items items_if_true(const Value& input, const Call& call) {
  return input.truthy() ? call.items_of(input) : Items();
}

Value map(const Value& input, Call& call) {
  Items arguments = call.take_positional();
  Items items = items_if_true(input, call);
  if (arguments.empty()) {
    const Value path = call.take("attribute");
    const Value fallback = call.take("default", None{});
    for (Value& item : items) item = follow(item, path, call, fallback);
    return {std::move(items), Flavor::generator};
  }
  const Entries named = call.take_named();
  for (Value& item : items) {
    call.budget().spend(arguments.size() + named.size());
    Call inner(arguments[0].need_text().bytes(), {arguments.begin() + 1, arguments.end()}, named,
               call.budget());
    // A string's items are strings, so this could recurse as often as there are arguments.
    if (inner.callee() == "map" && arguments.size() > max_nesting)
      throw InputError("'map' has more than the limit of {} arguments", max_nesting);
    item = apply_filter(item, inner);
  }
  return {std::move(items), Flavor::generator};
}

// select, reject, selectattr and rejectattr.
template <bool keep, bool by_attribute>
Value choose(const Value& input, Call& call) {
  const Value path = by_attribute ? call.take("attribute") : None{};
  const Items arguments = call.take_positional();
  const auto passes = [&](const Value& value) {
    if (arguments.empty()) return value.truthy();
    Call inner(arguments[0].need_text().bytes(), {arguments.begin() + 1, arguments.end()}, {}, call.budget());
    return apply_test(value, inner);
  };
  Items chosen;
  for (const Value& item : items_if_true(input, call))
    if (passes(follow(item, path, call)) == keep) chosen.push_back(item);
  return {std::move(chosen), Flavor::generator};
}

}  // namespace

std::optional<Value> apply_sequence_filter(const Value& input, Call& call) {
  static const std::unordered_map<std::string_view, Value (*)(const Value&, Call&)> filters = {
      {"dictsort", dictsort},
      {"first", first_item},
      {"items", items_filter},
      {"join", join},
      {"last", last_item},
      {"list", [](const Value& whole, Call&) { return Value(whole.items(), Flavor::list); }},
      {"map", map},
      {"max", extreme<true>},
      {"min", extreme<false>},
      {"reject", choose<false, false>},
      {"rejectattr", choose<false, true>},
      {"reverse", reverse_filter},
      {"select", choose<true, false>},
      {"selectattr", choose<true, true>},
      {"sort", sort},
      {"sum", sum},
      {"unique", unique}};
  const auto filter = filters.find(call.callee());
  if (filter == filters.end()) return std::nullopt;
  return filter->second(input, call);
}

}  // namespace troupe::jinja
