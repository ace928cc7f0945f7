#include "io/chat/jinja/access.hpp"

#include <algorithm>

#include "io/chat/jinja/builtins.hpp"
#include "io/chat/jinja/operators.hpp"
#include "io/chat/jinja/strings.hpp"
#include "io/tokenizer/unicode.hpp"

namespace troupe::jinja {
namespace {

std::optional<Value> loop_attribute(Loop& loop, std::string_view name) {
  const auto index = static_cast<Integer>(loop.index);
  if (name == "index0") return index;
  if (name == "index") return index + 1;
  if (name == "first") return index == 0;
  if (name == "last") return !loop.has(loop.index + 1);
  if (name == "previtem" && index > 0) return loop.items[loop.index - 1];
  if (name == "nextitem" && loop.has(loop.index + 1)) return loop.items[loop.index + 1];
  if (name == "depth") return Integer(1);
  if (name == "depth0") return Integer(0);
  if (name != "length" && name != "revindex" && name != "revindex0") return std::nullopt;
  loop.has(max_items);
  const auto length = static_cast<Integer>(loop.items.size());
  return name == "length" ? length : name == "revindex" ? length - index : length - index - 1;
}

// What Python's getattr finds.
std::optional<Value> own_attribute(const Value& owner, std::string_view name, Budget& budget) {
  if (const std::string_view method = find_method(owner, name); !method.empty())
    return Value(Callable{.name = method, .self = owner});
  if (owner.loop()) return loop_attribute(*owner.loop(), name);
  if (!owner.space()) return std::nullopt;
  budget.spend(owner.steps() / 8);
  const Value* value = owner.space()->attributes.find(name);
  return value ? std::optional(*value) : std::nullopt;
}

Value element_of(const Value& owner, Integer index, Budget& budget) {
  const auto length = static_cast<Integer>(owner.length());
  if (owner.text()) budget.spend(owner.steps());
  if (index < 0) index += length;
  if (index < 0 || index >= length) return {};
  if (owner.sequence()) return owner.sequence()->items[static_cast<size_t>(index)];
  const std::string_view bytes = owner.text()->bytes();
  const size_t begin = offset_of_character(bytes, static_cast<size_t>(index));
  return owner.text()->slice(begin, begin + offset_of_character(bytes.substr(begin), 1));
}

bool is_indexable(const Value& value) {
  return value.text() || (value.sequence() && value.sequence()->indexable());
}

}  // namespace

Value attribute_of(const Value& owner, std::string_view name, Budget& budget) {
  owner.need_defined();
  if (changes_its_owner(owner, name)) return Undefined{name};
  if (auto value = own_attribute(owner, name, budget)) return std::move(*value);
  if (!owner.dict()) return Undefined{name};
  budget.spend(owner.steps() / 8);
  const Value* value = owner.dict()->find(name);
  return value ? *value : Undefined{name};
}

Value item_of(const Value& owner, const Value& key, Budget& budget) {
  owner.need_defined();
  if (owner.dict())
    if (const Value* value = find_entry(owner.dict()->entries, key, budget)) return *value;
  if (key.integer() && is_indexable(owner)) return element_of(owner, *key.integer(), budget);
  return key.text() ? own_attribute(owner, key.text()->bytes(), budget).value_or(Value()) : Value();
}

Value slice_of(const Value& owner, const Value& start, const Value& stop, const Value& step, Budget& budget) {
  if (!is_indexable(owner)) throw InputError("{} cannot be sliced", owner.description());
  budget.spend(owner.steps());
  const auto length = static_cast<Integer>(owner.length());
  const Integer stride = step.is_none() ? 1 : step.need_integer();
  if (stride == 0) throw InputError("a slice has a step of zero");
  const Integer lowest = stride > 0 ? 0 : -1;
  const auto bound = [&](const Value& given, bool low) {
    if (given.is_none()) return low ? lowest : lowest + length;
    const Integer index = given.need_integer();
    return std::clamp(index < 0 ? index + length : index, lowest, lowest + length);
  };
  const Integer first = bound(start, stride > 0);
  const Integer end = bound(stop, stride < 0);
  if (const Text* text = owner.text(); text && stride == 1) {
    const auto offset = [&](Integer index) {
      return offset_of_character(text->bytes(), static_cast<size_t>(index));
    };
    return text->slice(offset(first), offset(std::max(first, end)));
  }
  const Items all = owner.items();
  budget.spend(all.size());
  Items chosen;
  for (Integer i = first; stride > 0 ? i < end : i > end; i += stride)
    chosen.push_back(all[static_cast<size_t>(i)]);
  if (owner.sequence()) return {std::move(chosen), owner.sequence()->flavor};
  Text joined;
  joined.markup = owner.text()->markup;
  for (const Value& character : chosen) joined.append(*character.text());
  return joined;
}

}  // namespace troupe::jinja
