#include "model/layers/arithmetic.hpp"

#include "core/error.hpp"

namespace troupe {
namespace {

// output = input · factor · by, where `by` is as in kernel::Scale.
Task scaling(Value input, double factor, Operand by, Value output) {
  return launch({reads(input), by, writes(output)}, [=](const Pass&, View x, View other, View y) {
    return kernel::Scale{x, static_cast<float>(factor), other, y};
  });
}

Task scaling(Value input, double factor, Weight vector, Range part, Value output) {
  return launch({reads(input), reads(vector), writes(output)}, [=](const Pass&, View x, View by, View y) {
    return kernel::Scale{x, static_cast<float>(factor), by.col_range(part), y};
  });
}

Task row_dots(Value first, Value second, Value sums) {
  return launch({reads(first), reads(second), writes(sums)}, [](const Pass&, View a, View b, View y) {
    return kernel::RowDot{a, b, {}, y};
  });
}

// The derivative of times() by its vector.
void add_vector_gradient(Graph& graph, Value input, Value incoming, Weight vector, Range part,
                         double factor) {
  const Value terms = part.size() == 1 ? graph.like(input, 1, DType::f32) : graph.like(input);
  if (part.size() == 1) {
    graph.emit(row_dots(incoming, input, terms));
    if (factor != 1) graph.emit(scaling(terms, factor, {}, terms));
  } else {
    graph.emit(scaling(incoming, factor, reads(input), terms));
  }
  graph.emit(launch({reads(terms), adds_to(vector)}, [=](const Pass&, View x, View sums) {
    return kernel::ColumnSum{x, sums.col_range(part)};
  }));
}

void emit_as_recipe(Graph& graph, Value output, const Task& task) {
  graph.emit(task);
  graph.recompute_with(output, task);
}

}  // namespace

Weight replicated_vector(Graph& graph, const std::string& tensor, int64_t size, Parameter::Role role) {
  const Piece piece{{.name = tensor, .shape = {size}}, {{0, 1}, {0, size}}};
  return graph.parameter({{piece}, role, true});
}

Value activate(Graph& graph, Value input, kernel::Function function) {
  const Value output = graph.like(input);
  emit_as_recipe(graph, output, launch({reads(input), writes(output)}, [=](const Pass&, View x, View y) {
                   return kernel::Activate{function, x, y};
                 }));
  graph.on_backward([=, &graph] {
    graph.emit(launch({reads(input), reads(graph.gradient(output)), writes(graph.new_contribution(input))},
                      [=](const Pass&, View x, View dy, View dx) {
                        return kernel::ActivateBackward{function, x, dy, dx};
                      }));
  });
  return output;
}

Value gated(Graph& graph, kernel::Function function, Value gate, Value up) {
  TROUPE_ASSERT(gate.placement == up.placement && gate.width() == up.width());
  const Value output = graph.like(gate);
  emit_as_recipe(graph, output,
                 launch({reads(gate), reads(up), writes(output)}, [=](const Pass&, View g, View u, View y) {
                   return kernel::Gate{function, g, u, y};
                 }));
  graph.on_backward([=, &graph] {
    graph.emit(launch({reads(gate), reads(up), reads(graph.gradient(output)),
                       writes(graph.new_contribution(gate)), writes(graph.new_contribution(up))},
                      [=](const Pass&, View g, View u, View dy, View dg, View du) {
                        return kernel::GateBackward{function, g, u, dy, dg, du};
                      }));
  });
  return output;
}

// It has no recipe, which would keep two values in the place of one.
Value plus(Graph& graph, Value first, Value second) {
  TROUPE_ASSERT(first.placement == second.placement && first.width() == second.width());
  const Value sum = graph.like(first);
  graph.emit(add(first, second, sum));
  graph.on_backward([=, &graph] {
    const Value gradient = graph.gradient(sum);
    graph.contribute(first, gradient);
    graph.contribute(second, gradient);
  });
  return sum;
}

Value times(Graph& graph, Value input, double factor) {
  if (factor == 1) return input;
  const Value output = graph.like(input);
  emit_as_recipe(graph, output, scaling(input, factor, {}, output));
  graph.on_backward([=, &graph] {
    const Value incoming = graph.gradient(output);
    graph.emit(scaling(incoming, factor, {}, graph.new_contribution(input)));
  });
  return output;
}

Value times(Graph& graph, Value input, Weight vector, Range part, double factor) {
  TROUPE_ASSERT(part.size() == 1 || part.size() == input.width());
  const Value output = graph.like(input);
  emit_as_recipe(graph, output, scaling(input, factor, vector, part, output));
  graph.on_backward([=, &graph] {
    const Value incoming = graph.gradient(output);
    graph.emit(scaling(incoming, factor, vector, part, graph.new_contribution(input)));
    if (graph[vector].role != Parameter::Role::constant)
      add_vector_gradient(graph, input, incoming, vector, part, factor);
  });
  return output;
}

Value times_rows(Graph& graph, Value input, Value factors) {
  TROUPE_ASSERT(factors.placement == input.placement && factors.width() == 1);
  const Value output = graph.like(input);
  emit_as_recipe(graph, output, scaling(input, 1, reads(factors), output));
  graph.on_backward([=, &graph] {
    const Value incoming = graph.gradient(output);
    graph.emit(scaling(incoming, 1, reads(factors), graph.new_contribution(input)));
    graph.emit(row_dots(incoming, input, graph.new_contribution(factors)));
  });
  return output;
}

}  // namespace troupe
