// The arguments of one call of a macro, function, method, filter or test.
#pragma once

#include "io/chat/jinja/value.hpp"

namespace troupe::jinja {

// The callee takes its parameters in order, each by position or else by name.
class Call {
 public:
  Call(std::string_view callee, Items positional, Entries named, Budget& budget)
      : callee_(callee), positional_(std::move(positional)), named_(std::move(named)), budget_(budget) {}

  std::string_view callee() const { return callee_; }
  Budget& budget() const { return budget_; }

  std::optional<Value> take_if_given(std::string_view parameter);
  Value take(std::string_view parameter);
  Value take(std::string_view parameter, const Value& fallback);
  bool take_flag(std::string_view parameter) { return take(parameter, false).truthy(); }

  // A limit on how often something is done: -1, the default, is none.
  int64_t take_count(std::string_view parameter);

  // A string, or nothing for none, which is the default.
  std::optional<std::string> take_text_or_none(std::string_view parameter);

  Items take_positional();
  Entries take_named() { return std::exchange(named_, {}); }

  // Refuses the arguments that nobody took.
  void finish() const;

  // The items of a value, paid for.
  Items items_of(const Value& value) const;

 private:
  std::string_view callee_;
  Items positional_;
  Entries named_;
  Budget& budget_;
  size_t taken_ = 0;
};

}  // namespace troupe::jinja
