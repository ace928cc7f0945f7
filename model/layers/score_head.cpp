#include "model/layers/score_head.hpp"

#include "model/layers/token_split.hpp"

namespace troupe {
namespace {

void sum_over_sequence_ranks(Graph& graph, Value value) {
  if (graph.sequence().size == 1) return;
  graph.emit(exchange(GroupKind::sequence, {writes(value)},
                      [](const Pass&, View whole) { return Collective::all_reduce(whole); }));
}

// A classifier has one target in each document.
View rows_of_own_targets(const Pass& pass, View documents) {
  return documents.row_range(Range{0, pass.shape.targets}.shifted(pass.batch.first_target));
}

}  // namespace

Value mean_of_tokens(Graph& graph, Value hidden) {
  hidden = gather_tokens(graph, hidden);
  const auto first_token = [sequence = graph.sequence()](const Pass& pass) {
    return sequence.share_of(pass.shape.tokens).begin;
  };
  const Value means = graph.value([](const BatchShape& shape) { return shape.documents; }, hidden.width(),
                                  hidden.placement, DType::f32);
  graph.emit(launch({reads(hidden), writes(means)}, [=](const Pass& pass, View x, View y) {
    return kernel::PoolRows{x, first_token(pass), pass.batch.offsets, y};
  }));
  sum_over_sequence_ranks(graph, means);
  const Value output =
      graph.value([](const BatchShape& shape) { return shape.targets; }, hidden.width(), hidden.placement);
  graph.emit(launch({reads(means), writes(output)}, [](const Pass& pass, View all, View own) {
    return kernel::Copy{rows_of_own_targets(pass, all), own};
  }));

  graph.on_backward([=, &graph] {
    const Value gradient = graph.like(means);
    graph.emit(zero(gradient));
    graph.emit(
        launch({reads(graph.gradient(output)), writes(gradient)}, [](const Pass& pass, View own, View all) {
          return kernel::Copy{own, rows_of_own_targets(pass, all)};
        }));
    sum_over_sequence_ranks(graph, gradient);
    graph.emit(launch({reads(gradient), writes(graph.new_contribution(hidden))},
                      [=](const Pass& pass, View dy, View dx) {
                        return kernel::PoolRowsBackward{dy, first_token(pass), pass.batch.offsets, dx};
                      }));
  });
  return output;
}

// A replicated value's gradient is summed over the tensor group, so each rank takes its part of the weight.
void add_value_loss(Graph& graph, const ScoreHead& head, std::optional<int64_t> weights) {
  const Operand gradient = graph.training() ? writes(graph.new_contribution(head.scores)) : Operand{};
  const kernel::ValueCriterion criterion = graph.needs().criterion();
  const Axis tensor = graph.tensor();
  graph.emit(launch({reads(head.scores), gradient}, [=](const Pass& pass, View scores, View slopes) {
    return kernel::ValueLoss{criterion,
                             scores,
                             pass.batch.values,
                             tensor.index == 0 ? pass.loss : View{},
                             slopes,
                             pass.target_weight / static_cast<float>(tensor.size),
                             pass.loss_scale,
                             weights ? pass.batch.columns.col_range({*weights, *weights + 1}) : View{}};
  }));
}

void tally_predictions(Graph& graph, const ScoreHead& head) {
  if (graph.tensor().index > 0) return;
  const RowNeeds needs = graph.needs();
  const Range place = graph.prediction_tallies();
  graph.emit(launch({reads(head.scores)}, [=](const Pass& pass, View scores) -> KernelCall {
    const View tallies = pass.tallies.elements(place);
    if (needs.problem == ProblemType::single_label)
      return kernel::CountPredictions{scores, pass.batch.labels, tallies.reshaped(3, scores.cols)};
    const View sums = tallies.reshaped(kernel::sums_for(needs.criterion()), scores.cols);
    return kernel::TallyValues{needs.criterion(), scores, pass.batch.values, sums,
                               tallies.elements({sums.size(), tallies.size()})};
  }));
}

}  // namespace troupe
