#include "model/layers/router.hpp"

#include "core/error.hpp"

namespace troupe {
namespace {

// This has a task of its own, which writes no value, so that gradient checkpointing never counts twice.
void tally_routes(Graph& graph, Value logits) {
  const Routers& routers = graph.routers();
  const bool adds_probabilities = routers.balance_weight > 0 && graph.options().purpose != Purpose::counting;
  graph.emit(launch({reads(logits)}, [adds_probabilities, choices = routers.choices,
                                      row = std::ssize(routers.layers)](const Pass& pass, View scores) {
    return kernel::TallyRoutes{{scores, choices},
                               pass.counts_routes ? pass.router_tallies.row_range({row, row + 1}) : View{},
                               adds_probabilities ? pass.router_tallies.row_range({0, 1}) : View{}};
  }));
}

// By the end of a step's first forward pass, the tallies have all of this rank's choices in the step.
Value step_counts(Graph& graph) {
  Routers& routers = graph.routers();
  if (routers.counts) return *routers.counts;
  const Value counts =
      graph.value([](const BatchShape&) { return 1; }, routers.experts, Placement::replicated, DType::f64);
  graph.emit(zero(counts));
  for (int64_t row = 1; row < routers.tally_rows(); ++row) {
    graph.emit(launch({writes(counts)}, [row](const Pass& pass, View sum) {
      return kernel::Add{pass.router_tallies.row_range({row, row + 1}), sum};
    }));
  }
  if (graph.options().ranks > 1) {
    graph.emit(exchange(GroupKind::world, {writes(counts)},
                        [](const Pass&, View sum) { return Collective::all_reduce(sum); }));
  }
  return routers.counts.emplace(counts);
}

void differentiate_routes(Graph& graph, Value logits, Value weights, const Router& router) {
  const Routers& routers = graph.routers();
  const std::optional<Value> counts =
      routers.balance_weight > 0 ? std::optional(step_counts(graph)) : std::nullopt;
  const double scale = routers.balance_weight * static_cast<double>(routers.experts * routers.choices) /
                       static_cast<double>(routers.layers.size());
  graph.emit(launch(
      {reads(logits), reads(graph.gradient(weights)), writes(graph.new_contribution(logits)), reads(counts)},
      [=](const Pass& pass, View scores, View dy, View dx, View totals) {
        const auto tokens = static_cast<double>(std::max<int64_t>(pass.round_totals.tokens, 1));
        return kernel::RouteBackward{{scores, router.choices},           router.renormalises, dy, dx, totals,
                                     static_cast<float>(scale / tokens), pass.loss_scale};
      }));
}

}  // namespace

Value route(Graph& graph, Value logits, const Router& router, int64_t layer) {
  Routers& routers = graph.routers();
  TROUPE_ASSERT(logits.placement == Placement::split_tokens);
  TROUPE_ASSERT(routers.layers.empty() ||
                (routers.experts == logits.width() && routers.choices == router.choices));
  routers.layers.push_back(layer);
  routers.experts = logits.width();
  routers.choices = router.choices;
  routers.balance_weight = graph.options().balance_weight.value_or(router.balance_weight);

  const Value weights = graph.like(logits);
  graph.emit(launch({reads(logits), writes(weights)}, [router](const Pass&, View scores, View y) {
    return kernel::Route{{scores, router.choices}, router.renormalises, y};
  }));
  if (graph.adds_to_tallies()) tally_routes(graph, logits);
  graph.on_backward([=, &graph] { differentiate_routes(graph, logits, weights, router); });
  return weights;
}

}  // namespace troupe
