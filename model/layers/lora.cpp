#include "model/layers/lora.hpp"

#include "model/layers/elementwise.hpp"

namespace troupe {

LoraBranch::LoraBranch(Graph& graph, Weight a, Weight b, const NoiseSite& noise, Value input, Value output)
    : down_(graph, a),
      up_(graph, b),
      noise_(noise),
      scale_(graph.adapter()->scale),
      input_(input),
      dropped_(noise.drops() ? graph.like(input) : input),
      narrow_(graph.like(input, graph.adapter()->rank)),
      output_(output) {
  if (noise.drops()) {
    graph.emit(noise.blend(input, dropped_));
    graph.recompute_with(dropped_, noise.blend(input, dropped_));
  }
  graph.emit(down_.project(dropped_, narrow_));
  graph.emit(multiply_by(narrow_, scale_));
  graph.emit(up_.project(narrow_, output, {}, Result::added_to));
}

void LoraBranch::add_input_gradient(Graph& graph) const {
  const Value narrow = graph.new_gradient(narrow_);
  graph.emit(up_.project_back(graph.gradient(output_), narrow));
  graph.emit(multiply_by(narrow, scale_));
  const Value sum = graph.gradient(input_);
  if (!noise_.drops()) return graph.emit(down_.project_back(narrow, sum, Result::added_to));
  const Value wide = graph.like(dropped_);
  graph.emit(down_.project_back(narrow, wide));
  graph.emit(noise_.blend(wide, sum, sum));
}

void LoraBranch::add_weight_gradients(Graph& graph) const {
  graph.emit(up_.add_weight_gradient(graph.gradient(output_), narrow_));
  graph.emit(down_.add_weight_gradient(graph.gradient(narrow_), dropped_));
}

}  // namespace troupe
