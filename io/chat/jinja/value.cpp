#include "io/chat/jinja/value.hpp"

#include <algorithm>

#include "io/chat/jinja/strings.hpp"
#include "io/tokenizer/unicode.hpp"

namespace troupe::jinja {
namespace {

// Comparing, printing and freeing a value all recurse, so the depth is checked as it is made.
int above(int depth) {
  if (depth >= max_nesting) throw InputError("values are nested deeper than the limit of {}", max_nesting);
  return depth + 1;
}

Items characters_of(const Text& text) {
  check_item_count(count_characters(text.bytes()) * std::max<size_t>(1, text.labels().size()));
  Items characters;
  for (size_t offset = 0; offset < text.size();) {
    const size_t begin = offset;
    tokenizer::next_character(text.bytes(), offset);
    Text character;
    character.append(text, begin, offset);
    characters.emplace_back(std::move(character));
  }
  return characters;
}

}  // namespace

void check_item_count(Integer count) {
  if (count > static_cast<Integer>(max_items))
    throw InputError("a list grows past the limit of {} items", max_items);
}

Value::Value(Text text) : held_(std::make_shared<const Text>(std::move(text))) {}

Value::Value(Items items, Flavor flavor) {
  check_item_count(items.size());
  int deepest = 0;
  for (const Value& item : items) deepest = std::max(deepest, item.depth());
  held_ = std::make_shared<const Sequence>(Sequence{std::move(items), flavor, above(deepest)});
}

Value::Value(Entries entries) {
  int deepest = 0;
  for (const auto& [key, value] : entries) deepest = std::max({deepest, key.depth(), value.depth()});
  held_ = std::make_shared<const Dict>(Dict{std::move(entries), above(deepest)});
}

Value::Value(Callable callable) : held_(std::make_shared<const Callable>(std::move(callable))) {}

std::optional<Integer> Value::integer() const {
  if (const auto* boolean = std::get_if<bool>(&held_)) return *boolean ? 1 : 0;
  if (const auto* whole = std::get_if<Integer>(&held_)) return *whole;
  return std::nullopt;
}

bool Value::is_list_or_tuple() const {
  return sequence() && (sequence()->flavor == Flavor::list || sequence()->flavor == Flavor::tuple);
}

std::optional<double> Value::number() const {
  if (const auto* real = std::get_if<double>(&held_)) return *real;
  if (const auto whole = integer()) return static_cast<double>(*whole);
  return std::nullopt;
}

Namespace* Value::space() const {
  const auto* pointer = std::get_if<Namespace*>(&held_);
  return pointer ? *pointer : nullptr;
}

Integer Value::need_integer() const {
  if (const auto whole = integer()) return *whole;
  throw InputError("an integer is needed, not {}", description());
}

const Text& Value::need_text() const {
  if (!text()) throw InputError("a string is needed, not {}", description());
  return *text();
}

void Value::need_defined() const {
  if (is_undefined()) throw InputError("{} is used", description());
}

bool Value::truthy() const {
  if (const auto real = number()) return *real != 0;
  if (text()) return !text()->empty();
  if (sequence()) return sequence()->flavor == Flavor::generator || !sequence()->items.empty();
  if (dict()) return !dict()->entries.empty();
  return !is_undefined() && !is_none();
}

size_t Value::length() const {
  if (text()) return count_characters(text()->bytes());
  if (sequence() && sequence()->flavor != Flavor::generator) return sequence()->items.size();
  if (dict()) return dict()->entries.size();
  if (is_undefined()) return 0;
  throw InputError("{} has no length", description());
}

Items Value::items() const {
  if (text()) return characters_of(*text());
  if (const Sequence* all = sequence()) {
    const size_t first = all->flavor == Flavor::generator ? std::exchange(all->used, all->items.size()) : 0;
    return {all->items.begin() + first, all->items.end()};
  }
  if (!dict() && !is_undefined()) throw InputError("{} cannot be looped over", description());
  Items keys;
  if (dict())
    for (const auto& entry : dict()->entries) keys.push_back(entry.first);
  return keys;
}

size_t Value::steps() const {
  if (text()) return text()->steps();
  if (sequence()) return sequence()->items.size();
  if (space()) return space()->attributes.entries.size();
  return dict() ? dict()->entries.size() : 0;
}

int Value::depth() const {
  if (sequence()) return sequence()->depth;
  if (dict()) return dict()->depth;
  if (loop()) return loop()->depth;
  return callable() && callable()->self ? callable()->self->depth() + 1 : 0;
}

std::string Value::description() const {
  if (const auto* undefined = std::get_if<Undefined>(&held_))
    return undefined->name.empty() ? "an undefined value"
                                   : fmt::format("the undefined '{}'", undefined->name);
  if (callable()) return fmt::format("the function '{}'", callable()->name);
  if (sequence()) {
    constexpr const char* flavors[] = {"a list", "a tuple", "a range", "a view of a dict", "a generator"};
    return flavors[static_cast<int>(sequence()->flavor)];
  }
  constexpr const char* types[] = {"",         "none", "a boolean", "an integer",  "a float",
                                   "a string", "",     "a dict",    "a namespace", "a loop"};
  return types[held_.index()];
}

const Value* Dict::find(std::string_view key) const {
  for (const auto& [name, value] : entries)
    if (name.text() && name.text()->bytes() == key) return &value;
  return nullptr;
}

bool Loop::has(size_t position) {
  while (position >= items.size())
    if (!fetch || !fetch()) return false;
  return true;
}

}  // namespace troupe::jinja
