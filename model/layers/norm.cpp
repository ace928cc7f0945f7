#include "model/layers/norm.hpp"

#include "core/error.hpp"

namespace troupe {
namespace {

class Norm {
 public:
  Norm(Graph& graph, NormKind kind, const std::string& name, int64_t width, float epsilon)
      : weight_(declare(graph, name + ".weight", width, Parameter::Role::norm)), epsilon_(epsilon) {
    if (kind == NormKind::layer) bias_ = declare(graph, name + ".bias", width, Parameter::Role::bias);
  }

  // Without an addend, `sum` is not written.
  Task forward(Value input, std::optional<Value> addend, Value sum, Value output) const {
    return launch(
        {reads(input), reads(addend), addend ? writes(sum) : Operand{}, reads(weight_), reads(bias_),
         writes(output)},
        [norm = *this](const Pass&, View x, View more, View s, View w, View b, View y) -> KernelCall {
          if (norm.bias_) return kernel::LayerNorm{x, more, s, w, b, norm.epsilon_, y};
          return kernel::RmsNorm{x, more, s, w, norm.epsilon_, y};
        });
  }

  Task forward(Value input, Value output) const { return forward(input, std::nullopt, input, output); }

  Task backward(Value input, Value output_gradient, std::optional<Value> carried,
                Value input_gradient) const {
    return launch({reads(input), reads(weight_), reads(output_gradient), reads(carried),
                   writes(input_gradient), adds_to(weight_), bias_ ? adds_to(*bias_) : Operand{}},
                  [norm = *this](const Pass&, View x, View w, View dy, View carry, View dx, View dw,
                                 View db) -> KernelCall {
                    if (norm.bias_)
                      return kernel::LayerNormBackward{x, w, norm.epsilon_, dy, carry, dx, dw, db};
                    return kernel::RmsNormBackward{x, w, norm.epsilon_, dy, carry, dx, dw};
                  });
  }

  // Normalises input + addend. Returns that sum, and the output.
  std::pair<Value, Value> apply(Graph& graph, Value input, std::optional<Value> addend) const {
    const Value sum = addend ? graph.like(input) : input;
    const Value output = graph.like(input);
    graph.emit(forward(input, addend, sum, output));
    graph.on_backward([=, norm = *this, &graph] {
      const Value gradient = graph.like(sum);
      graph.emit(norm.backward(sum, graph.gradient(output), graph.take_gradient(sum), gradient));
      graph.contribute(input, gradient);
      if (addend) graph.contribute(*addend, gradient);
    });
    return {sum, output};
  }

 private:
  static Weight declare(Graph& graph, const std::string& name, int64_t width, Parameter::Role role) {
    const Piece piece{{.name = name, .shape = {width}}, {{0, 1}, {0, width}}};
    return graph.parameter({{piece}, role, true});
  }

  Weight weight_;
  std::optional<Weight> bias_;
  float epsilon_;
};

}  // namespace

Value Residual::norm(Graph& graph, const std::string& name) {
  const Norm norm(graph, kind_, name, stream_.width(), epsilon_);
  const auto [sum, output] = norm.apply(graph, stream_, std::exchange(pending_, std::nullopt));
  graph.offer_input(sum);
  graph.recompute_with(output, norm.forward(sum, output));
  stream_ = sum;
  return output;
}

void Residual::add(Value branch) {
  TROUPE_ASSERT(!pending_ && branch.placement == stream_.placement && branch.width() == stream_.width());
  pending_ = branch;
}

Value post_norm(Graph& graph, Value stream, std::optional<Value> branch, const std::string& name,
                float epsilon) {
  return Norm(graph, NormKind::layer, name, stream.width(), epsilon).apply(graph, stream, branch).second;
}

Value head_rms_norm(Graph& graph, Value heads, const std::string& name, int64_t head_size, float epsilon) {
  const Norm norm(graph, NormKind::rms, name, head_size, epsilon);
  const Value output = graph.like(heads);
  graph.emit(norm.forward(heads, output));
  graph.on_backward([=, &graph] {
    graph.emit(norm.backward(heads, graph.gradient(output), std::nullopt, graph.new_contribution(heads)));
  });
  return output;
}

}  // namespace troupe
