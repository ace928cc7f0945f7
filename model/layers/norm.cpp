#include "model/layers/norm.hpp"

#include "core/error.hpp"

namespace troupe {
namespace {

Weight norm_weight(Graph& graph, const std::string& name, int64_t width) {
  const Piece piece{{.name = name + ".weight", .shape = {width}}, {{0, 1}, {0, width}}};
  return graph.parameter({{piece}, Parameter::Role::norm, true});
}

Task normalise(Value input, Weight weight, float epsilon, Value output) {
  return launch({reads(input), reads(weight), writes(output)}, [=](const Pass&, View x, View w, View y) {
    return kernel::RmsNorm{.input = x, .weight = w, .epsilon = epsilon, .output = y};
  });
}

Task normalise_back(Value input, Weight weight, float epsilon, Value output_gradient,
                    std::optional<Value> carried, Value input_gradient) {
  return launch({reads(input), reads(weight), reads(output_gradient), reads(carried), writes(input_gradient),
                 adds_to(weight)},
                [=](const Pass&, View x, View w, View dy, View carry, View dx, View dw) {
                  return kernel::RmsNormBackward{x, w, epsilon, dy, carry, dx, dw};
                });
}

}  // namespace

Value Residual::rms_norm(Graph& graph, const std::string& name, float epsilon) {
  const Weight weight = norm_weight(graph, name, stream_.width());
  const Value before = stream_;
  const std::optional<Value> branch = std::exchange(pending_, std::nullopt);
  const Value sum = branch ? graph.like(before) : before;
  const Value output = graph.like(before);
  if (branch) {
    graph.emit(launch({reads(before), reads(*branch), writes(sum), reads(weight), writes(output)},
                      [=](const Pass&, View x, View addend, View s, View w, View y) {
                        return kernel::RmsNorm{x, addend, s, w, epsilon, y};
                      }));
  } else {
    graph.emit(normalise(before, weight, epsilon, output));
  }
  graph.offer_input(sum);
  graph.recompute_with(output, normalise(sum, weight, epsilon, output));
  graph.on_backward([=, &graph] {
    const Value gradient = graph.like(sum);
    graph.emit(
        normalise_back(sum, weight, epsilon, graph.gradient(output), graph.gradient_if_any(sum), gradient));
    graph.set_gradient(before, gradient);
    if (branch) graph.set_gradient(*branch, gradient);
  });
  stream_ = sum;
  return output;
}

void Residual::add(Value branch) {
  TROUPE_ASSERT(!pending_ && branch.placement == stream_.placement && branch.width() == stream_.width());
  pending_ = branch;
}

Value head_rms_norm(Graph& graph, Value heads, const std::string& name, int64_t head_size, float epsilon) {
  const Weight weight = norm_weight(graph, name, head_size);
  const Value output = graph.like(heads);
  graph.emit(normalise(heads, weight, epsilon, output));
  graph.on_backward([=, &graph] {
    graph.emit(normalise_back(heads, weight, epsilon, graph.gradient(output), std::nullopt,
                              graph.new_gradient(heads)));
  });
  return output;
}

}  // namespace troupe
