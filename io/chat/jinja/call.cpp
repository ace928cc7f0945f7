#include "io/chat/jinja/call.hpp"

#include <algorithm>

namespace troupe::jinja {

std::optional<Value> Call::take_if_given(std::string_view parameter) {
  if (taken_ < positional_.size()) return positional_[taken_++];
  budget_.spend(named_.size());
  const auto entry = std::find_if(named_.begin(), named_.end(), [&](const auto& named) {
    return named.first.text()->bytes() == parameter;
  });
  if (entry == named_.end()) return std::nullopt;
  Value value = std::move(entry->second);
  named_.erase(entry);
  return value;
}

Value Call::take(std::string_view parameter) {
  if (auto value = take_if_given(parameter)) return std::move(*value);
  throw InputError("'{}' needs the argument '{}'", callee_, parameter);
}

Value Call::take(std::string_view parameter, const Value& fallback) {
  return take_if_given(parameter).value_or(fallback);
}

int64_t Call::take_count(std::string_view parameter) {
  const Value count = take(parameter, None{});
  return count.is_none() ? -1
                         : static_cast<int64_t>(std::clamp<Integer>(count.need_integer(), -1, INT64_MAX));
}

std::optional<std::string> Call::take_text_or_none(std::string_view parameter) {
  const Value value = take(parameter, None{});
  if (value.is_none()) return std::nullopt;
  return std::string(value.need_text().bytes());
}

Items Call::take_positional() {
  return {positional_.begin() + std::exchange(taken_, positional_.size()), positional_.end()};
}

void Call::finish() const {
  if (taken_ < positional_.size())
    throw InputError("'{}' is given {} arguments, and supports {}", callee_, positional_.size(), taken_);
  if (!named_.empty())
    throw InputError("'{}' does not support the argument '{}'", callee_, named_[0].first.text()->bytes());
}

Items Call::items_of(const Value& value) const {
  Items items = value.items();
  budget_.spend(items.size());
  return items;
}

}  // namespace troupe::jinja
