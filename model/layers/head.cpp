#include "model/layers/head.hpp"

#include <algorithm>

#include "model/layers/chunked_head.hpp"
#include "model/layers/score_head.hpp"
#include "model/layers/token_split.hpp"

namespace troupe {
namespace {

// The loss ends the model, so a chunk's backward follows its forward at once, while the logits are at hand.
void add_head_loss(Graph& graph, const TokenHead& head, std::optional<int64_t> weights) {
  ChunkedHead chunked(graph, head);
  for (const Targets& targets : chunked.chunks()) chunked.add_log_loss(chunked.project(targets), weights);
}

void add_head_loss(Graph& graph, const ScoreHead& head, std::optional<int64_t> weights) {
  if (graph.needs().problem != ProblemType::single_label) return add_value_loss(graph, head, weights);
  const Value statistics = graph.like(head.scores, kernel::logit_statistics_width, DType::f32);
  graph.emit(launch({reads(head.scores), writes(statistics)}, [](const Pass& pass, View scores, View result) {
    return kernel::LogitStatistics{scores, 0, pass.batch.labels, result, {scores.cols, pass.fault}};
  }));

  // The loss turns a copy into the gradient, so that recomputing the scores does not count it twice. A
  // replicated value's gradient is summed over the tensor group, so each rank takes its part of the weight.
  const Value gradient = graph.new_contribution(head.scores);
  graph.emit(copy(head.scores, gradient));
  const Axis tensor = graph.tensor();
  const bool training = graph.training();
  graph.emit(launch({writes(gradient), reads(statistics)}, [=](const Pass& pass, View scores, View all) {
    return kernel::CrossEntropy{scores,
                                0,
                                pass.batch.labels,
                                all,
                                tensor.index == 0 ? pass.loss : View{},
                                training,
                                pass.target_weight / static_cast<float>(tensor.size),
                                pass.loss_scale,
                                Targets().column(pass, weights)};
  }));
}

// The batch says which token of each document is its target.
Value scored_tokens(Graph& graph, Value hidden) {
  hidden = gather_tokens(graph, hidden);
  const Value output = select_targets(graph, hidden, {});
  graph.on_backward([=, &graph] {
    const Value gradient = graph.new_contribution(hidden);
    graph.emit(zero(gradient));
    add_to_target_tokens(graph, graph.gradient(output), gradient, {});
  });
  return output;
}

}  // namespace

Value first_tokens(Graph& graph, Value hidden) { return scored_tokens(graph, hidden); }

Value last_tokens(Graph& graph, Value hidden, std::optional<int64_t> padding_id) {
  graph.needs().rows.scores_last_token = true;
  graph.needs().rows.padding_id = padding_id;
  return scored_tokens(graph, hidden);
}

ScoreHead class_scores(Graph& graph, Value scores, ProblemType problem) {
  RowNeeds& needs = graph.needs();
  needs.classes = scores.width();
  needs.problem = problem;
  needs.rows.values = problem == ProblemType::single_label ? 0 : scores.width();
  return {scores};
}

void add_log_loss(Graph& graph, const Head& head, std::optional<int64_t> weights) {
  std::visit([&](const auto& kind) { add_head_loss(graph, kind, weights); }, head);
}

void yield_scores(Graph& graph, const Head& head) {
  if (graph.tensor().index > 0) return;
  const Value scores = std::get<ScoreHead>(head).scores;
  const Value kept = graph.lasting(std::max<int64_t>(graph.options().capacity.targets, 1), scores.width(),
                                   graph.dtype_of(scores));
  graph.emit(launch({reads(scores), writes(kept)}, [](const Pass&, View from, View to) {
    return kernel::Copy{from, to.row_range({0, from.rows})};
  }));
  graph.set_logits(kept);
}

}  // namespace troupe
