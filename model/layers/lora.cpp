#include "model/layers/lora.hpp"

namespace troupe {
namespace {

// Enough for the matmuls and the masks to fill a GPU.
constexpr int64_t dropped_tile_size = 8192;

}  // namespace

LoraBranches::LoraBranches(Graph& graph, LoraFactors factors, Value input, Value output)
    : factors_(std::move(factors)),
      down_(graph, factors_.a, factors_.noise.drops() ? std::ssize(factors_.branches) : 1),
      scale_(static_cast<float>(graph.adapter()->scale)),
      input_(input),
      output_(output),
      narrow_(graph.like(input, graph[factors_.a].rows)),
      tiles_(factors_.noise.drops() ? graph.tiles_of(input, dropped_tile_size) : std::vector{every_row}) {
  for (const Range tile : tiles_) {
    dropped_.push_back(dropped(graph, tile));
    graph.emit(down_.project(dropped_.back(), narrow_.tile(tile), {}, Result::replaced, scale_));
  }
  for (int64_t i = 0; i < std::ssize(factors_.branches); ++i) {
    const auto& [b, columns] = factors_.branches[i];
    graph.emit(
        LinearMap(graph, b).project(share_of(narrow_, i), output.columns(columns), {}, Result::added_to));
  }
}

void LoraBranches::add_input_gradient(Graph& graph, Value sum) const {
  const Value narrow = graph.new_contribution(narrow_);
  for (int64_t i = 0; i < std::ssize(factors_.branches); ++i) {
    graph.emit(LinearMap(graph, factors_.branches[i].b)
                   .project_back(output_gradient(graph, i), share_of(narrow, i), Result::replaced, scale_));
  }
  if (!factors_.noise.drops()) return graph.emit(down_.project_back(narrow, sum, Result::added_to));
  for (size_t i = 0; i < tiles_.size(); ++i) {
    const Value wide = graph.like(dropped_[i]);
    graph.emit(down_.project_back(narrow.tile(tiles_[i]), wide));
    graph.emit(factors_.noise.within(tiles_[i]).blend(wide, sum.tile(tiles_[i]), sum.tile(tiles_[i])));
  }
}

void LoraBranches::add_weight_gradients(Graph& graph) const {
  for (int64_t i = 0; i < std::ssize(factors_.branches); ++i)
    graph.emit(LinearMap(graph, factors_.branches[i].b)
                   .add_weight_gradient(output_gradient(graph, i), share_of(narrow_, i)));
  const Value narrow = graph.gradient(narrow_);
  for (size_t i = 0; i < tiles_.size(); ++i)
    graph.emit(down_.add_weight_gradient(
        narrow.tile(tiles_[i]), graph.keeps_activations() ? dropped_[i] : dropped(graph, tiles_[i])));
}

Value LoraBranches::dropped(Graph& graph, Range tile) const {
  if (!factors_.noise.drops()) return input_;
  const Value copies = graph.like(input_.tile(tile), down_.maps * input_.width());
  graph.emit(factors_.noise.within(tile).blend(input_.tile(tile), copies));
  return copies;
}

Value LoraBranches::output_gradient(Graph& graph, int64_t branch) const {
  return graph.gradient(output_.columns(factors_.branches[branch].columns));
}

Value LoraBranches::share_of(Value narrow, int64_t branch) const {
  return narrow.columns(Partition{narrow.width(), std::ssize(factors_.branches)}[branch]);
}

}  // namespace troupe
