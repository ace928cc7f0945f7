#include "model/layers/lora.hpp"

namespace troupe {

LoraBranches::LoraBranches(Graph& graph, Weight a, std::vector<Branch> branches, const NoiseSite& noise,
                           Value input)
    : branches_(std::move(branches)),
      noise_(noise),
      down_(graph, a, noise.drops() ? std::ssize(branches_) : 1),
      scale_(static_cast<float>(graph.adapter()->scale)),
      dropped_(noise.drops() ? graph.like(input, down_.maps * input.width()) : input),
      narrow_(graph.like(input, graph[a].rows)) {
  if (noise.drops()) {
    graph.emit(noise.blend(input, dropped_));
    graph.recompute_with(dropped_, noise.blend(input, dropped_));
  }
  graph.emit(down_.project(dropped_, narrow_, {}, Result::replaced, scale_));
  for (int64_t i = 0; i < std::ssize(branches_); ++i)
    graph.emit(LinearMap(graph, branches_[i].b)
                   .project(share_of(narrow_, i), branches_[i].output, {}, Result::added_to));
}

void LoraBranches::add_input_gradient(Graph& graph, Value sum) const {
  const Value narrow = graph.new_contribution(narrow_);
  for (int64_t i = 0; i < std::ssize(branches_); ++i) {
    graph.emit(LinearMap(graph, branches_[i].b)
                   .project_back(graph.gradient(branches_[i].output), share_of(narrow, i), Result::replaced,
                                 scale_));
  }
  if (!noise_.drops()) return graph.emit(down_.project_back(narrow, sum, Result::added_to));
  const Value wide = graph.like(dropped_);
  graph.emit(down_.project_back(narrow, wide));
  graph.emit(noise_.blend(wide, sum, sum));
}

void LoraBranches::add_weight_gradients(Graph& graph) const {
  for (int64_t i = 0; i < std::ssize(branches_); ++i)
    graph.emit(LinearMap(graph, branches_[i].b)
                   .add_weight_gradient(graph.gradient(branches_[i].output), share_of(narrow_, i)));
  graph.emit(down_.add_weight_gradient(graph.gradient(narrow_), dropped_));
}

Value LoraBranches::share_of(Value narrow, int64_t branch) const {
  return narrow.columns(Partition{narrow.width(), std::ssize(branches_)}[branch]);
}

}  // namespace troupe
