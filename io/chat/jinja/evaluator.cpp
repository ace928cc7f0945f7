#include "io/chat/jinja/evaluator.hpp"

#include <algorithm>

#include "io/chat/jinja/access.hpp"
#include "io/chat/jinja/builtins.hpp"
#include "io/chat/jinja/printing.hpp"

namespace troupe::jinja {

// The variables of the template, a macro call, or one pass of a loop. `if` opens none. The code that runs in
// a scope owns it, so its parent outlives it.
struct Scope : std::enable_shared_from_this<Scope> {
  const Scope* parent = nullptr;
  Variables variables;
};

namespace {

std::shared_ptr<Scope> open_scope(const Scope* parent) {
  auto scope = std::make_shared<Scope>();
  scope->parent = parent;
  return scope;
}

// A message is known by its role, which it keeps when a template builds a new dict from it.
std::optional<int32_t> message_index(const Value& item) {
  const Value* role = item.dict() ? item.dict()->find("role") : nullptr;
  if (!role || !role->text()) return std::nullopt;
  for (const Label& label : role->text()->labels())
    if (label.kind == Label::Kind::role) return label.message;
  return std::nullopt;
}

// Sets a variable for as long as it lives.
template <class Type>
class Override {
 public:
  Override(Type& variable, Type value)
      : variable_(variable), old_(std::exchange(variable, std::move(value))) {}
  Override(const Override&) = delete;
  Override& operator=(const Override&) = delete;
  ~Override() { variable_ = std::move(old_); }

 private:
  Type& variable_;
  Type old_;
};

class Evaluator {
 public:
  enum class Flow { onward, break_loop, continue_loop };

  Flow run(const Block& block, Scope& scope, Text& out) {
    const Descent descent = descend();
    for (const Statement& statement : block)
      if (const Flow flow = run(statement, scope, out); flow != Flow::onward) return flow;
    return Flow::onward;
  }

  int line() const { return line_; }

 private:
  Descent descend() {
    budget_.spend(1);
    return {depth_, max_evaluation_depth, "macro calls, blocks and expressions"};
  }

  Flow run(const Statement& statement, Scope& scope, Text& out) {
    using Kind = Statement::Kind;
    line_ = statement.line;
    switch (statement.kind) {
      case Kind::output: write(evaluate(statement.expressions[0], scope), out); break;
      case Kind::assign:
        assign(statement.targets[0], evaluate(statement.expressions[0], scope), scope);
        break;
      case Kind::branch: return run_branch(statement, scope, out);
      case Kind::loop: return run_loop(statement, scope, out);
      case Kind::capture: return run_capture(statement, scope, out);
      case Kind::with:
      case Kind::generation: return run_scoped(statement, scope, out);
      case Kind::macro:
        define(statement.name, Value(Callable{statement.name, {}, &statement, scope.weak_from_this()}),
               scope);
        break;
      case Kind::break_loop: return Flow::break_loop;
      case Kind::continue_loop: return Flow::continue_loop;
    }
    return Flow::onward;
  }

  void write(const Value& value, Text& out) {
    const size_t before = out.steps();
    print(out, value);
    budget_.spend(out.steps() - before);
  }

  Flow run_branch(const Statement& statement, Scope& scope, Text& out) {
    for (size_t i = 0; i < statement.blocks.size(); ++i)
      if (i == statement.expressions.size() || evaluate(statement.expressions[i], scope).truthy())
        return run(statement.blocks[i], scope, out);
    return Flow::onward;
  }

  Flow run_scoped(const Statement& statement, Scope& scope, Text& out) {
    const auto inner = open_scope(&scope);
    for (size_t i = 0; i < statement.targets.size(); ++i)
      assign(statement.targets[i], evaluate(statement.expressions[i], scope), *inner);
    const size_t begin = out.size();
    const Flow flow = run(statement.blocks[0], *inner, out);
    if (statement.kind == Statement::Kind::generation) out.label(Label::Kind::generation, 0, begin);
    return flow;
  }

  Flow run_capture(const Statement& statement, Scope& scope, Text& out) {
    const auto inner = open_scope(&scope);
    Text text;
    if (const Flow flow = run(statement.blocks[0], *inner, text); flow != Flow::onward) return flow;
    // The innermost operand of the filters, and so the first thing that they evaluate.
    captured_ = std::move(text);
    const Value result = evaluate(statement.expressions[0], *inner);
    if (statement.targets.empty())
      write(result, out);
    else
      assign(statement.targets[0], result, scope);
    return Flow::onward;
  }

  bool admits(const Statement& loop, const Value& item, const Scope& scope) {
    if (loop.expressions.size() == 1) return true;
    const auto inner = open_scope(&scope);
    assign(loop.targets[0], item, *inner);
    return evaluate(loop.expressions[1], *inner).truthy();
  }

  Flow run_loop(const Statement& statement, Scope& scope, Text& out) {
    const Value source = evaluate(statement.expressions[0], scope);
    const Items items = source.items();
    budget_.spend(items.size());
    const auto loop = std::make_shared<Loop>(Loop{.depth = source.depth() + 1});
    size_t tried = 0;
    const Override<std::function<bool()>> fetching(loop->fetch, [&] {
      if (tried == items.size()) return false;
      if (const Value& item = items[tried++]; admits(statement, item, scope)) loop->items.push_back(item);
      return true;
    });
    // As in Jinja, `else` runs unless some pass reached the end of the body.
    bool completed = false;
    for (size_t index = 0; loop->has(index); ++index) {
      loop->index = index;
      const Flow flow = run_pass(statement, loop, scope, out);
      if (flow == Flow::break_loop) break;
      completed = completed || flow == Flow::onward;
    }
    if (completed || statement.blocks.size() == 1) return Flow::onward;
    return run(statement.blocks[1], *open_scope(&scope), out);
  }

  // The outermost loop that is at a message makes its turn.
  Flow run_pass(const Statement& statement, const std::shared_ptr<Loop>& loop, Scope& scope, Text& out) {
    const Value item = loop->items[loop->index];
    const auto inner = open_scope(&scope);
    line_ = statement.line;
    define("loop", Value(loop), *inner);
    assign(statement.targets[0], item, *inner);
    const std::optional<int32_t> message = in_turn_ ? std::nullopt : message_index(item);
    const Override turn(in_turn_, in_turn_ || message.has_value());
    const size_t begin = out.size();
    const Flow flow = run(statement.blocks[0], *inner, out);
    if (message) out.label(Label::Kind::turn, *message, begin);
    return flow;
  }

  void define(std::string_view name, const Value& value, Scope& scope) {
    budget_.spend(1 + scope.variables.size() / 16);
    for (auto& [known, old] : scope.variables) {
      if (known != name) continue;
      old = value;
      return;
    }
    scope.variables.emplace_back(name, value);
  }

  void assign(const Target& target, const Value& value, Scope& scope) {
    if (!target.parts.empty()) {
      const Items items = value.items();
      if (items.size() != target.parts.size())
        throw InputError("{} values are assigned to {} names", items.size(), target.parts.size());
      for (size_t i = 0; i < items.size(); ++i) assign(target.parts[i], items[i], scope);
    } else if (target.attribute.empty()) {
      define(target.name, value, scope);
    } else if (Namespace* space = look_up(target.name, scope).space()) {
      set_entry(space->attributes.entries, string_value(target.attribute), value, budget_);
    } else {
      throw InputError("'{}' is not a namespace, so its attributes cannot be set", target.name);
    }
  }

  Value look_up(std::string_view name, const Scope& innermost) {
    for (const Scope* scope = &innermost; scope; scope = scope->parent) {
      budget_.spend(scope->variables.size() / 16);
      for (size_t i = scope->variables.size(); i-- > 0;)
        if (scope->variables[i].first == name) return scope->variables[i].second;
    }
    if (in_macro_ && (name == "varargs" || name == "kwargs")) throw InputError("'{}' is not supported", name);
    return is_function(name) ? Value(Callable{name}) : Undefined{name};
  }

  Value evaluate(const Expression& expression, const Scope& scope) {
    using Kind = Expression::Kind;
    const Descent descent = descend();
    const auto operand = [&](size_t index) { return evaluate(expression.operands[index], scope); };
    switch (expression.kind) {
      case Kind::constant: return expression.constant;
      case Kind::variable: return look_up(expression.name, scope);
      case Kind::captured: return std::exchange(captured_, {});
      case Kind::logical_not: return !operand(0).truthy();
      case Kind::conditional: return operand(operand(0).truthy() ? 1 : 2);
      case Kind::operation: return evaluate_operation(expression, scope);
      case Kind::logical_and:
      case Kind::logical_or: {
        Value left = operand(0);
        return left.truthy() == (expression.kind == Kind::logical_or) ? std::move(left) : operand(1);
      }
      default: break;
    }
    Items operands;
    operands.reserve(expression.operands.size());
    for (size_t i = 0; i < expression.operands.size(); ++i) operands.push_back(operand(i));
    line_ = expression.line;
    return combine(expression, std::move(operands));
  }

  Value evaluate_operation(const Expression& expression, const Scope& scope) {
    Value left = evaluate(expression.operands[0], scope);
    for (size_t i = 0;; ++i) {
      Value right = evaluate(expression.operands[i + 1], scope);
      line_ = expression.line;
      Value result = operate(expression.operators[i], left, right, budget_);
      if (i + 1 == expression.operators.size() || !result.truthy()) return result;
      left = std::move(right);
    }
  }

  // The expressions that need all their operands.
  Value combine(const Expression& expression, Items operands) {
    using Kind = Expression::Kind;
    switch (expression.kind) {
      case Kind::list: return {std::move(operands), Flavor::list};
      case Kind::tuple: return {std::move(operands), Flavor::tuple};
      case Kind::negative: return negate(operands[0]);
      case Kind::attribute: return attribute_of(operands[0], expression.name, budget_);
      case Kind::slice: return slice_of(operands[0], operands[1], operands[2], operands[3], budget_);
      case Kind::item: {
        Value item = item_of(operands[0], operands[1], budget_);
        const Text* key = expression.operands[1].constant.text();
        return item.is_undefined() && key ? Undefined{key->bytes()} : std::move(item);
      }
      case Kind::dict: {
        Entries entries;
        for (size_t i = 0; i < operands.size(); i += 2)
          set_entry(entries, operands[i], operands[i + 1], budget_);
        return Value(std::move(entries));
      }
      default: return invoke(expression, operands);
    }
  }

  void add_named(Entries& named, const Value& keyword, const Value& value) {
    if (keyword.is_none()) {
      if (!value.dict()) throw InputError("'**' needs a dict, not {}", value.description());
      for (const auto& [key, item] : value.dict()->entries) add_named(named, key.need_text(), item);
    } else if (find_entry(named, keyword, budget_)) {
      throw InputError("the argument '{}' is given twice", keyword.text()->bytes());
    } else {
      named.emplace_back(keyword, value);
    }
  }

  Value invoke(const Expression& expression, const Items& operands) {
    const Value& subject = operands[0];
    const Callable* callee = subject.callable();
    const bool is_call = expression.kind == Expression::Kind::call;
    if (is_call && !callee) throw InputError("{} cannot be called", subject.description());
    const size_t first_named = operands.size() - expression.keywords.size();
    Entries named;
    for (size_t i = first_named; i < operands.size(); ++i)
      add_named(named, expression.keywords[i - first_named], operands[i]);
    for (size_t i = 1; i < operands.size(); ++i) budget_.spend(operands[i].text() ? operands[i].steps() : 0);
    Call call(is_call ? callee->name : expression.name,
              {operands.begin() + 1, operands.begin() + first_named}, std::move(named), budget_);
    if (expression.kind == Expression::Kind::filter) return apply_filter(subject, call);
    if (expression.kind == Expression::Kind::test) return apply_test(subject, call);
    if (callee->macro) return call_macro(*callee, call);
    return callee->self ? call_method(*callee->self, call) : call_function(call, namespaces_);
  }

  Value call_macro(const Callable& callee, Call& call) {
    const Statement& macro = *callee.macro;
    const std::shared_ptr<Scope> home = callee.scope.lock();
    if (!home)
      throw InputError("the macro '{}' is called after the block that defines it has ended", macro.name);
    const auto scope = open_scope(home.get());
    const size_t first_default = macro.targets.size() - macro.expressions.size();
    for (size_t i = 0; i < macro.targets.size(); ++i) {
      const std::string& name = macro.targets[i].name;
      std::optional<Value> value = call.take_if_given(name);
      if (!value && i >= first_default) value = evaluate(macro.expressions[i - first_default], *scope);
      define(name, value.value_or(Undefined{name}), *scope);
    }
    call.finish();
    const Override inside(in_macro_, true);
    Text out;
    run(macro.blocks[0], *scope, out);
    return out;
  }

  Budget budget_;
  std::deque<Namespace> namespaces_;
  Value captured_;
  int depth_ = 0;
  int line_ = 1;
  bool in_turn_ = false;
  bool in_macro_ = false;
};

}  // namespace

Text render(const Program& program, Variables variables) {
  const auto given = open_scope(nullptr);
  given->variables = std::move(variables);
  Evaluator evaluator;
  Text out;
  try {
    evaluator.run(program.body, *open_scope(given.get()), out);
  } catch (const Raised& error) {
    throw InputError("the chat template {} refuses the conversation on line {}: {}", program.origin,
                     evaluator.line(), error.what());
  } catch (const InputError& error) {
    throw InputError(
        "the chat template {}, line {}: {}; mend the row or the template, or name another with "
        "chat_template_path",
        program.origin, evaluator.line(), error.what());
  }
  return out;
}

}  // namespace troupe::jinja
