#include "model/layers/norm.hpp"

#include "core/error.hpp"
#include "model/layers/arithmetic.hpp"

namespace troupe {
namespace {

class Norm {
 public:
  // A model's files may lack the weights of a norm that `is_head`, as they may those of a head_linear.
  Norm(Graph& graph, NormStyle style, const std::string& name, int64_t width, bool is_head = false)
      : style_(style) {
    const auto declare = [&](const char* suffix, Parameter::Role role) {
      const Piece piece{{.name = name + suffix, .shape = {width}}, {{0, 1}, {0, width}}};
      return graph.parameter({{piece}, role, true, is_head});
    };
    const Weight weight = declare(".weight", Parameter::Role::norm);
    weight_ = reads(weight);
    weight_gradient_ = adds_to(weight);
    if (style.kind == NormKind::layer) bias_ = declare(".bias", Parameter::Role::bias);
  }

  // An RMS norm with no weight.
  Norm(Graph& graph, int64_t width, float epsilon)
      : style_{NormKind::rms, epsilon},
        weight_(reads(graph.constant(std::vector<float>(width, 1), graph.options().dtype))) {}

  // Without an addend, `sum` is not written.
  Task forward(Value input, std::optional<Value> addend, Value sum, Value output) const {
    return launch(
        {reads(input), reads(addend), addend ? writes(sum) : Operand{}, weight_, reads(bias_),
         writes(output)},
        [norm = *this](const Pass&, View x, View more, View s, View w, View b, View y) -> KernelCall {
          if (norm.centres()) return kernel::LayerNorm{x, more, s, w, b, norm.style_.epsilon, y};
          return kernel::RmsNorm{x, more, s, w, norm.style_.epsilon, y, norm.weight_offset()};
        });
  }

  Task backward(Value input, Value output_gradient, std::optional<Value> carried,
                Value input_gradient) const {
    return launch({reads(input), weight_, reads(output_gradient), reads(carried), writes(input_gradient),
                   weight_gradient_, bias_ ? adds_to(*bias_) : Operand{}},
                  [norm = *this](const Pass&, View x, View w, View dy, View carry, View dx, View dw,
                                 View db) -> KernelCall {
                    const float epsilon = norm.style_.epsilon;
                    if (norm.centres())
                      return kernel::LayerNormBackward{x, w, epsilon, dy, carry, dx, dw, db};
                    return kernel::RmsNormBackward{x, w, epsilon, dy, carry, dx, dw, norm.weight_offset()};
                  });
  }

  // Normalises input + addend. Returns that sum, and the output.
  std::pair<Value, Value> apply(Graph& graph, Value input, std::optional<Value> addend) const {
    const Value sum = addend ? graph.like(input) : input;
    const Value output = graph.like(input);
    graph.emit(forward(input, addend, sum, output));
    graph.on_backward([=, norm = *this, &graph] {
      const Value incoming = graph.gradient(output);
      const std::optional<Value> carried = graph.take_gradient(sum);
      const Value outgoing = addend ? graph.like(sum) : graph.new_contribution(input);
      graph.emit(norm.backward(sum, incoming, carried, outgoing));
      if (!addend) return;
      graph.contribute(input, outgoing);
      graph.contribute(*addend, outgoing);
    });
    return {sum, output};
  }

  // Like apply(), and backward computes the output again.
  std::pair<Value, Value> apply_with_recipe(Graph& graph, Value input,
                                            std::optional<Value> addend = {}) const {
    const auto [sum, output] = apply(graph, input, addend);
    graph.recompute_with(output, forward(sum, std::nullopt, sum, output));
    return {sum, output};
  }

 private:
  bool centres() const {
    return style_.kind == NormKind::layer || style_.kind == NormKind::layer_without_bias;
  }
  float weight_offset() const { return style_.kind == NormKind::rms_plus_one ? 1 : 0; }

  NormStyle style_;
  Operand weight_;
  Operand weight_gradient_;
  std::optional<Weight> bias_;
};

// Each row's sum of a · b · weight, over the columns of all tensor ranks.
Value whole_row_dot(Graph& graph, Value a, Value b, std::optional<Weight> weight = {}) {
  const Value sums = graph.like(a, 1, DType::f32);
  graph.emit(launch({reads(a), reads(b), reads(weight), writes(sums)},
                    [](const Pass&, View x, View other, View w, View y) {
                      return kernel::RowDot{x, other, w, y};
                    }));
  graph.emit(exchange(GroupKind::tensor, {writes(sums)},
                      [](const Pass&, View whole) { return Collective::all_reduce(whole); }));
  return sums;
}

}  // namespace

Value Residual::norm(Graph& graph, const std::string& name) {
  settle(graph, 1);
  const Norm norm(graph, style_, name, stream_.width());
  const auto [sum, output] =
      norm.apply_with_recipe(graph, stream_, pending_.empty() ? std::nullopt : std::optional(pending_[0]));
  pending_.clear();
  graph.offer_input(sum);
  stream_ = sum;
  return output;
}

Value Residual::stream(Graph& graph) {
  settle(graph, 0);
  graph.offer_input(stream_);
  return stream_;
}

void Residual::add(Value branch) {
  TROUPE_ASSERT(branch.placement == stream_.placement && branch.width() == stream_.width());
  pending_.push_back(branch);
}

void Residual::settle(Graph& graph, size_t most) {
  for (; pending_.size() > most; pending_.erase(pending_.begin()))
    stream_ = plus(graph, stream_, pending_[0]);
}

Value row_norm(Graph& graph, Value input, const std::string& name, NormStyle style) {
  TROUPE_ASSERT(input.placement == Placement::split_tokens || input.placement == Placement::replicated);
  const Norm norm(graph, style, name, input.width(), input.placement == Placement::replicated);
  return norm.apply_with_recipe(graph, input).second;
}

Value post_norm(Graph& graph, Value stream, std::optional<Value> branch, const std::string& name,
                float epsilon) {
  return Norm(graph, {NormKind::layer, epsilon}, name, stream.width()).apply(graph, stream, branch).second;
}

Value head_norm(Graph& graph, Value heads, const std::string& name, int64_t head_size, NormStyle style) {
  TROUPE_ASSERT(style.kind == NormKind::rms || style.kind == NormKind::rms_plus_one);
  return Norm(graph, style, name, head_size).apply_with_recipe(graph, heads).second;
}

Value weightless_head_norm(Graph& graph, Value heads, int64_t head_size, float epsilon) {
  return Norm(graph, head_size, epsilon).apply_with_recipe(graph, heads).second;
}

Value split_norm(Graph& graph, Value input, const std::string& name, Features features, float epsilon) {
  TROUPE_ASSERT(input.placement == Placement::split_columns && input.width() == features.own.size());
  if (graph.tensor().size == 1)
    return head_norm(graph, input, name, features.total, {NormKind::rms, epsilon});

  const Piece piece{{.name = name + ".weight", .shape = {features.total}}, {{0, 1}, features.own}};
  const Weight weight = graph.parameter({{piece}, Parameter::Role::norm});
  const Value squares = whole_row_dot(graph, input, input);
  const Value output = graph.like(input);
  const Task task = launch({reads(input), reads(weight), reads(squares), writes(output)},
                           [=](const Pass&, View x, View w, View sums, View y) {
                             return kernel::SplitRmsNorm{x, w, sums, features.total, epsilon, y};
                           });
  graph.emit(task);
  graph.recompute_with(output, task);
  graph.on_backward([=, &graph] {
    const Value incoming = graph.gradient(output);
    const Value dots = whole_row_dot(graph, input, incoming, weight);
    graph.emit(launch(
        {reads(input), reads(weight), reads(squares), reads(incoming), reads(dots),
         writes(graph.new_contribution(input)), adds_to(weight)},
        [=](const Pass&, View x, View w, View sums, View dy, View products, View dx, View dw) {
          return kernel::SplitRmsNormBackward{{x, w, sums, features.total, epsilon}, dy, products, dx, dw};
        }));
  });
  return output;
}

}  // namespace troupe
