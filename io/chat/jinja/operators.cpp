#include "io/chat/jinja/operators.hpp"

#include <algorithm>
#include <cmath>
#include <compare>

#include "io/chat/jinja/printing.hpp"
#include "io/chat/jinja/strings.hpp"

namespace troupe::jinja {
namespace {

[[noreturn]] void refuse(Operator operation, const Value& left, const Value& right) {
  throw InputError("'{}' cannot be applied to {} and {}", operator_symbols[static_cast<int>(operation)],
                   left.description(), right.description());
}

// Well inside Integer, so that negating and dividing cannot overflow.
Integer checked(bool overflowed, const Integer& result) {
  constexpr Integer bound = Integer(1) << 120;
  if (overflowed || result > bound || result < -bound)
    throw InputError("an integer grows past the limit of 120 bits");
  return result;
}

Integer product(Integer left, Integer right) {
  Integer result = 0;
  return checked(__builtin_mul_overflow(left, right, &result), result);
}

Value operate_on_floats(Operator operation, double left, double right) {
  if (operation == Operator::add) return left + right;
  if (operation == Operator::subtract) return left - right;
  if (operation == Operator::multiply) return left * right;
  if (operation == Operator::power) {
    const double result = std::pow(left, right);
    if (!std::isfinite(result)) throw InputError("{} ** {} is not a finite real number", left, right);
    return result;
  }
  if (right == 0) throw InputError("a number is divided by zero");
  if (operation == Operator::divide) return left / right;
  double rest = std::fmod(left, right);
  if (rest != 0 && (rest < 0) != (right < 0)) rest += right;
  if (operation == Operator::modulo) return std::copysign(rest, right);
  return std::copysign(std::round((left - rest) / right), left / right);
}

Value operate_on_integers(Operator operation, Integer left, Integer right) {
  if (operation == Operator::add) return checked(false, left + right);
  if (operation == Operator::subtract) return checked(false, left - right);
  if (operation == Operator::multiply) return product(left, right);
  if (operation == Operator::divide || (operation == Operator::power && right < 0))
    return operate_on_floats(operation, static_cast<double>(left), static_cast<double>(right));
  if (operation == Operator::power) {
    Integer result = 1;
    for (; right > 0; right /= 2) {
      if (right % 2 == 1) result = product(result, left);
      if (right > 1) left = product(left, left);
    }
    return result;
  }
  if (right == 0) throw InputError("a number is divided by zero");
  Integer rest = left % right;
  if (rest != 0 && (rest < 0) != (right < 0)) rest += right;
  return operation == Operator::modulo ? rest : (left - rest) / right;
}

bool are_alike_sequences(const Value& left, const Value& right) {
  return left.is_list_or_tuple() && right.sequence() && left.sequence()->flavor == right.sequence()->flavor;
}

Value add(const Value& left, const Value& right) {
  if (left.text() && right.text()) {
    const bool markup = left.text()->markup || right.text()->markup;
    Text sum = markup ? escape_html(*left.text()) : *left.text();
    if (markup)
      sum.append(escape_html(*right.text()));
    else
      sum.append(*right.text());
    return sum;
  }
  if (!are_alike_sequences(left, right)) refuse(Operator::add, left, right);
  Items sum = left.sequence()->items;
  sum.insert(sum.end(), right.sequence()->items.begin(), right.sequence()->items.end());
  return {std::move(sum), left.sequence()->flavor};
}

Value repeat(const Value& what, const Value& times, Budget& budget) {
  if (!times.integer() || (!what.text() && !what.is_list_or_tuple())) refuse(Operator::multiply, what, times);
  // One more than the limit is enough to be refused.
  const Integer count = what.truthy() ? std::clamp<Integer>(*times.integer(), 0, max_text_bytes + 1) : 0;
  if (what.text()) {
    Text result;
    for (Integer i = 0; i < count; ++i) {
      budget.spend(1 + what.text()->labels().size());
      result.append(*what.text());
    }
    return result;
  }
  const Items& items = what.sequence()->items;
  check_item_count(count * items.size());
  Items result;
  for (Integer i = 0; i < count; ++i) result.insert(result.end(), items.begin(), items.end());
  return {std::move(result), what.sequence()->flavor};
}

std::partial_ordering compare(Operator operation, const Value& left, const Value& right, Budget& budget) {
  budget.spend(1 + std::min(left.steps(), right.steps()));
  if (left.integer() && right.integer()) return *left.integer() <=> *right.integer();
  if (left.number() && right.number()) return *left.number() <=> *right.number();
  if (left.text() && right.text()) return left.text()->bytes() <=> right.text()->bytes();
  if (!are_alike_sequences(left, right)) refuse(operation, left, right);
  const Items& ours = left.sequence()->items;
  const Items& theirs = right.sequence()->items;
  for (size_t i = 0; i < std::min(ours.size(), theirs.size()); ++i)
    if (!equal(ours[i], theirs[i], budget)) return compare(operation, ours[i], theirs[i], budget);
  return ours.size() <=> theirs.size();
}

void need_key(const Value& key) {
  if (key.dict() || (key.sequence() && key.sequence()->flavor == Flavor::list))
    throw InputError("{} cannot be the key of a dict", key.description());
}

bool contains(const Value& whole, const Value& part, Budget& budget) {
  if (whole.text() && part.text()) {
    budget.spend(whole.steps());
    return find_text(whole.text()->bytes(), part.text()->bytes()) != std::string_view::npos;
  }
  if (whole.dict()) {
    need_key(part);
    return find_entry(whole.dict()->entries, part, budget) != nullptr;
  }
  if (whole.is_undefined()) return false;
  const Sequence* sequence = whole.sequence();
  if (!sequence) refuse(Operator::in, part, whole);
  size_t own = 0;
  size_t& next = sequence->flavor == Flavor::generator ? sequence->used : own;
  while (next < sequence->items.size())
    if (equal(sequence->items[next++], part, budget)) return true;
  return false;
}

Value calculate(Operator operation, const Value& left, const Value& right, Budget& budget) {
  if (operation == Operator::concatenate) {
    Text joined;
    print(joined, left);
    print(joined, right);
    return joined;
  }
  if (left.integer() && right.integer())
    return operate_on_integers(operation, *left.integer(), *right.integer());
  if (left.number() && right.number()) return operate_on_floats(operation, *left.number(), *right.number());
  if (operation == Operator::add) return add(left, right);
  if (operation == Operator::multiply)
    return left.integer() ? repeat(right, left, budget) : repeat(left, right, budget);
  if (operation != Operator::modulo || !left.text()) refuse(operation, left, right);
  const bool several = right.sequence() && right.sequence()->flavor == Flavor::tuple;
  return format_with_percents(*left.text(), several ? right.items() : Items{right}, budget);
}

}  // namespace

Value operate(Operator operation, const Value& left, const Value& right, Budget& budget) {
  switch (operation) {
    case Operator::equal: return equal(left, right, budget);
    case Operator::not_equal: return !equal(left, right, budget);
    case Operator::less: return std::is_lt(compare(operation, left, right, budget));
    case Operator::less_or_equal: return std::is_lteq(compare(operation, left, right, budget));
    case Operator::greater: return std::is_gt(compare(operation, left, right, budget));
    case Operator::greater_or_equal: return std::is_gteq(compare(operation, left, right, budget));
    case Operator::in: return contains(right, left, budget);
    case Operator::not_in: return !contains(right, left, budget);
    default: break;
  }
  Value result = calculate(operation, left, right, budget);
  budget.spend(result.steps());
  return result;
}

Value negate(const Value& value) {
  if (const auto whole = value.integer()) return -*whole;
  if (const auto real = value.number()) return -*real;
  throw InputError("a sign cannot be applied to {}", value.description());
}

bool equal(const Value& left, const Value& right, Budget& budget) {
  budget.spend(1);
  if ((left.text() && right.text()) || (left.number() && right.number()))
    return std::is_eq(compare(Operator::equal, left, right, budget));
  if (left.sequence() && right.sequence()) {
    const Sequence& ours = *left.sequence();
    const Sequence& theirs = *right.sequence();
    if (&ours == &theirs) return true;
    return ours.flavor == theirs.flavor && ours.flavor != Flavor::generator &&
           std::equal(ours.items.begin(), ours.items.end(), theirs.items.begin(), theirs.items.end(),
                      [&](const Value& one, const Value& other) { return equal(one, other, budget); });
  }
  if (left.dict() && right.dict()) {
    const Entries& ours = left.dict()->entries;
    return left.length() == right.length() && std::all_of(ours.begin(), ours.end(), [&](const auto& entry) {
             const Value* other = find_entry(right.dict()->entries, entry.first, budget);
             return other && equal(entry.second, *other, budget);
           });
  }
  if (left.space()) return left.space() == right.space();
  return (left.is_none() && right.is_none()) || (left.is_undefined() && right.is_undefined());
}

bool less(const Value& left, const Value& right, Budget& budget) {
  return std::is_lt(compare(Operator::less, left, right, budget));
}

const Value* find_entry(const Entries& entries, const Value& key, Budget& budget) {
  for (const auto& [name, value] : entries)
    if (equal(name, key, budget)) return &value;
  return nullptr;
}

void set_entry(Entries& entries, const Value& key, const Value& value, Budget& budget) {
  need_key(key);
  for (auto& [name, old] : entries) {
    if (!equal(name, key, budget)) continue;
    old = value;
    return;
  }
  entries.emplace_back(key, value);
}

}  // namespace troupe::jinja
