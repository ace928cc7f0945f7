#include "model/layers/head.hpp"

#include <algorithm>
#include <limits>

#include "model/layers/arithmetic.hpp"
#include "model/layers/linear_map.hpp"
#include "model/layers/score_head.hpp"
#include "model/layers/token_split.hpp"

namespace troupe {
namespace {

// By default a chunk's logits take about this many elements, within bounds that keep the matmuls efficient.
constexpr int64_t chunk_elements = 32 << 20;
constexpr int64_t fewest_chunk_targets = 256;
constexpr int64_t most_chunk_targets = 1024;

// A fixed range of this sequence rank's targets, by default all. In a small batch it is cut short or empty,
// and its tasks do nothing.
struct Targets {
  Range range{0, std::numeric_limits<int64_t>::max()};

  Range in(const BatchShape& shape) const { return range.within({0, shape.targets}); }
  View tokens(const Pass& pass) const { return pass.batch.target_tokens.row_range(in(pass.shape)); }
  View labels(const Pass& pass) const { return pass.batch.labels.row_range(in(pass.shape)); }

  // Absent without a column.
  View column(const Pass& pass, std::optional<int64_t> index) const {
    return index ? pass.batch.columns.row_range(in(pass.shape)).col_range({*index, *index + 1}) : View{};
  }

  Extent rows(int64_t copies = 1) const {
    return [targets = *this, copies](const BatchShape& shape) { return copies * targets.in(shape).size(); };
  }
};

int64_t first_token(const Pass& pass, Axis sequence) { return sequence.share_of(pass.shape.tokens).begin; }

// A row for each target. The caller emits its derivative, with add_to_target_tokens.
Value select_targets(Graph& graph, Value hidden, const Targets& targets) {
  const Axis sequence = graph.sequence();
  const Value selected = graph.value(targets.rows(), hidden.width(), hidden.placement);
  graph.emit(launch({reads(hidden), writes(selected)}, [=](const Pass& pass, View all, View some) {
    return kernel::GatherRows{
        all, first_token(pass, sequence), targets.tokens(pass), some, {pass.shape.tokens, pass.fault}};
  }));
  return selected;
}

// Adds each target's row of `selected` to its token's row of `hidden`.
void add_to_target_tokens(Graph& graph, Value selected, Value hidden, const Targets& targets) {
  const Axis sequence = graph.sequence();
  graph.emit(launch({reads(selected), writes(hidden)}, [=](const Pass& pass, View some, View all) {
    return kernel::ScatterRows{
        .input = some, .indices = targets.tokens(pass), .table = all, .first = first_token(pass, sequence)};
  }));
}

// Every rank's statistics of its own ids, from which each can work out the whole softmax.
Value softmax_statistics(Graph& graph, Value logits, Features ids, float cap, const Targets& chunk) {
  const Value own =
      graph.value(chunk.rows(), kernel::logit_statistics_width, Placement::split_columns, DType::f32);
  graph.emit(launch({reads(logits), writes(own)}, [=](const Pass& pass, View scores, View statistics) {
    return kernel::LogitStatistics{scores,     ids.own.begin,           chunk.labels(pass),
                                   statistics, {ids.total, pass.fault}, cap};
  }));
  const int64_t ranks = graph.tensor().size;
  if (ranks == 1) return own;
  const Value all = graph.value(chunk.rows(ranks), own.width(), Placement::replicated, DType::f32);
  graph.emit(exchange(GroupKind::tensor, {reads(own), writes(all)}, [=](const Pass&, View part, View whole) {
    return Collective::all_gather(part, whole, {whole.size(), ranks});
  }));
  return all;
}

// The loss ends the model, so a chunk's backward follows its forward at once, while the logits are at hand.
void add_chunk_loss(Graph& graph, Value hidden, std::optional<Value> hidden_gradient, const TokenTable& head,
                    float cap, const Targets& chunk, std::optional<int64_t> weights) {
  const int64_t first_id = head.ids.own.begin;
  const Value selected = select_targets(graph, hidden, chunk);
  // The table's rows of zeros give columns of zeros, which the loss leaves alone. So their gradient is zero
  // too.
  const Value padded = graph.value(chunk.rows(), graph[head.weight].rows, Placement::split_columns);
  const Value logits = padded.columns({0, head.ids.own.size()});
  const LinearMap map(graph, head.weight);
  graph.emit(map.project(selected, padded));
  const Value statistics = softmax_statistics(graph, logits, head.ids, cap, chunk);
  // Every tensor rank can work out the same loss, and one counts it.
  const bool counts_loss = graph.tensor().index == 0;
  const bool training = graph.training();
  graph.emit(launch({writes(logits), reads(statistics)}, [=](const Pass& pass, View scores, View all) {
    return kernel::CrossEntropy{scores,
                                first_id,
                                chunk.labels(pass),
                                all,
                                counts_loss ? pass.loss : View{},
                                training,
                                pass.target_weight,
                                pass.loss_scale,
                                chunk.column(pass, weights),
                                cap};
  }));
  if (!training) return;

  const Value selected_gradient = graph.like(selected);
  graph.emit(map.project_back(padded, selected_gradient));
  add_to_target_tokens(graph, selected_gradient, *hidden_gradient, chunk);
  graph.emit(map.add_weight_gradient(padded, selected));
}

void add_head_loss(Graph& graph, const TokenHead& head, std::optional<int64_t> weights) {
  const Value hidden = gather_tokens(graph, head.hidden);
  std::optional<Value> hidden_gradient;
  if (graph.training()) graph.emit(zero(hidden_gradient.emplace(graph.new_contribution(hidden))));
  // From figures that all tensor ranks share, since they exchange statistics chunk by chunk.
  const int64_t widest = Partition{head.table.ids.total, graph.tensor().size}.largest();
  // Each chunk reads and writes the head's whole f32 gradient. Beside half-precision matmuls that is slow,
  // so those get the largest chunks.
  const int64_t largest = graph.options().head_chunk_size.value_or(
      graph.options().dtype == DType::f32
          ? std::clamp(chunk_elements / widest, fewest_chunk_targets, most_chunk_targets)
          : most_chunk_targets);
  const int64_t targets = std::max<int64_t>(graph.options().capacity.targets, 1);
  // Chunks start at the same targets whatever the capacity, so that it has no part in any sum's rounding.
  for (Range chunk{0, largest}; chunk.begin < targets; chunk = chunk.shifted(largest))
    add_chunk_loss(graph, hidden, hidden_gradient, head.table, head.cap, Targets{chunk}, weights);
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

void yield_logits(Graph& graph, const Head& head) {
  const auto& [hidden, table, cap] = std::get<TokenHead>(head);
  const Value logits = graph.lasting(1, graph[table.weight].rows);
  const Value last = select_targets(graph, gather_tokens(graph, hidden), Targets{{0, 1}});
  const LinearMap map(graph, table.weight);
  if (cap == 0) {
    graph.emit(map.project(last, logits));
  } else {
    const Value uncapped = graph.like(last, logits.width());
    graph.emit(map.project(last, uncapped, {}, Result::replaced, 1 / cap));
    graph.emit(copy(times(graph, activate(graph, uncapped, kernel::Function::tanh), cap), logits));
  }
  graph.set_logits(logits.columns({0, table.ids.total}));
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
