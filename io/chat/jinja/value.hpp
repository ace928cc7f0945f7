// The values of a template, which behave as Python's. Copying one is cheap.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "io/chat/jinja/limits.hpp"
#include "io/chat/jinja/text.hpp"

namespace troupe::jinja {

// Wide enough for JSON's signed and unsigned numbers alike. Arithmetic that leaves it is refused.
using Integer = __int128;

class Value;
struct Sequence;
struct Dict;
struct Namespace;
struct Loop;
struct Callable;
struct Scope;
struct Statement;

using Items = std::vector<Value>;
using Entries = std::vector<std::pair<Value, Value>>;

struct Undefined {
  std::string_view name;  // For messages. It lies in the template's syntax tree, and may be empty.
};
struct None {};

// Python's sequences differ in how they print, compare and are indexed.
enum class Flavor { list, tuple, range, view, generator };

class Value {
 public:
  Value() = default;
  Value(Undefined undefined) : held_(undefined) {}
  Value(None none) : held_(none) {}
  Value(bool boolean) : held_(boolean) {}
  Value(Integer integer) : held_(integer) {}
  Value(double real) : held_(real) {}
  Value(Text text);
  Value(Items items, Flavor flavor);
  explicit Value(Entries entries);  // The keys differ.
  explicit Value(Namespace* space) : held_(space) {}
  explicit Value(std::shared_ptr<Loop> loop) : held_(std::move(loop)) {}
  explicit Value(Callable callable);
  Value(const char*) = delete;

  bool is_undefined() const { return std::holds_alternative<Undefined>(held_); }
  bool is_none() const { return std::holds_alternative<None>(held_); }
  bool is_boolean() const { return std::holds_alternative<bool>(held_); }
  bool is_float() const { return std::holds_alternative<double>(held_); }
  bool is_list_or_tuple() const;

  // Each is empty or null for a value of another type. A boolean is an integer, and an integer a number.
  std::optional<Integer> integer() const;
  std::optional<double> number() const;
  const Text* text() const { return shared<const Text>(); }
  const Sequence* sequence() const { return shared<const Sequence>(); }
  const Dict* dict() const { return shared<const Dict>(); }
  const Callable* callable() const { return shared<const Callable>(); }
  Loop* loop() const { return shared<Loop>(); }
  Namespace* space() const;

  // These throw for a value of another type.
  Integer need_integer() const;
  const Text& need_text() const;
  void need_defined() const;

  bool truthy() const;
  size_t length() const;

  // What a loop over it visits. This uses a generator up.
  Items items() const;

  // What one pass over it costs, without looking into its items.
  size_t steps() const;
  int depth() const;

  // For messages: "a string", "none".
  std::string description() const;

 private:
  template <class Type>
  Type* shared() const {
    const auto* pointer = std::get_if<std::shared_ptr<Type>>(&held_);
    return pointer ? pointer->get() : nullptr;
  }

  std::variant<Undefined, None, bool, Integer, double, std::shared_ptr<const Text>,
               std::shared_ptr<const Sequence>, std::shared_ptr<const Dict>, Namespace*,
               std::shared_ptr<Loop>, std::shared_ptr<const Callable>>
      held_;
};

inline Value string_value(std::string_view bytes) { return Text(bytes); }

// Throws if a list of this many items is past the limit.
void check_item_count(Integer count);

struct Sequence {
  Items items;
  Flavor flavor = Flavor::list;
  int depth = 1;
  mutable size_t used = 0;  // The items that a generator has given out.

  bool indexable() const { return flavor != Flavor::view && flavor != Flavor::generator; }
};

struct Dict {
  Entries entries;
  int depth = 1;

  const Value* find(std::string_view key) const;
};

// The one thing that a template can change. The rendering owns it, since it may come to hold itself.
struct Namespace {
  Dict attributes;
};

// The `loop` variable. Items pass the loop's condition only as they are needed, for the body may change it.
struct Loop {
  Items items;
  size_t index = 0;
  int depth = 1;
  std::function<bool()> fetch;  // Tries one more item, or says that none is left. Empty after the loop.

  bool has(size_t position);
};

// A macro, a method of `self`, or a global function if it has neither.
struct Callable {
  std::string_view name;
  std::optional<Value> self;
  const Statement* macro = nullptr;
  std::weak_ptr<Scope> scope;  // Where the macro was defined.
};

}  // namespace troupe::jinja
