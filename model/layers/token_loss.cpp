#include "model/layers/token_loss.hpp"

#include <algorithm>

#include "model/layers/products.hpp"
#include "model/layers/targets.hpp"
#include "model/layers/token_split.hpp"

namespace troupe {
namespace {

// A chunk's logits take about this many elements, within bounds that keep the products efficient.
constexpr int64_t chunk_elements = 32 << 20;
constexpr int64_t fewest_chunk_targets = 256;
constexpr int64_t most_chunk_targets = 1024;

// Every rank's statistics of its own ids, from which each can work out the whole softmax.
Value softmax_statistics(Graph& graph, Value logits, Features ids, const Targets& chunk) {
  const Value own =
      graph.value(chunk.rows(), kernel::logit_statistics_width, Placement::split_columns, DType::f32);
  graph.emit(launch({reads(logits), writes(own)}, [=](const Pass& pass, View scores, View statistics) {
    return kernel::LogitStatistics{
        scores, ids.own.begin, chunk.labels(pass), statistics, {ids.total, pass.fault}};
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
void add_chunk_loss(Graph& graph, Value hidden, const TokenTable& head, const Targets& chunk) {
  const int64_t first_id = head.ids.own.begin;
  const Value selected = select_targets(graph, hidden, chunk);
  const Value logits = graph.value(chunk.rows(), head.ids.own.size(), Placement::split_columns);
  const LinearMap map(graph, head.weight);
  graph.emit(map.project(selected, logits));
  const Value statistics = softmax_statistics(graph, logits, head.ids, chunk);
  // Every tensor rank can work out the same loss, and one counts it.
  const bool counts_loss = graph.tensor().index == 0;
  const bool training = graph.training();
  graph.emit(launch({writes(logits), reads(statistics)}, [=](const Pass& pass, View scores, View all) {
    return kernel::CrossEntropy{
        scores,   first_id,           chunk.labels(pass), all, counts_loss ? pass.loss : View{},
        training, pass.target_weight, pass.loss_scale};
  }));
  if (!training) return;

  const Value selected_gradient = graph.like(selected);
  graph.emit(map.project_back(logits, selected_gradient));
  add_to_target_tokens(graph, selected_gradient, graph.gradient(hidden), chunk);
  graph.emit(map.add_weight_gradient(logits, selected));
}

}  // namespace

void predict_tokens(Graph& graph, Value hidden, const TokenTable& head) {
  hidden = gather_tokens(graph, hidden);
  if (graph.options().purpose == Purpose::generation) {
    const Value logits = graph.lasting(1, head.ids.total);
    graph.emit(LinearMap(graph, head.weight).project(select_targets(graph, hidden, Targets{{0, 1}}), logits));
    graph.set_logits(logits);
    return;
  }
  if (graph.training()) graph.emit(zero(graph.new_gradient(hidden)));
  // From figures that all tensor ranks share, since they exchange statistics chunk by chunk.
  const int64_t widest = Partition{head.ids.total, graph.tensor().size}.largest();
  // Each chunk reads and writes the head's whole f32 gradient. Beside half-precision products that is slow,
  // so those get the largest chunks.
  const int64_t largest = graph.options().dtype == DType::f32
                              ? std::clamp(chunk_elements / widest, fewest_chunk_targets, most_chunk_targets)
                              : most_chunk_targets;
  const int64_t targets = std::max<int64_t>(graph.options().capacity.targets, 1);
  // Chunks start at the same targets whatever the capacity, so that it has no part in any sum's rounding.
  for (Range chunk{0, largest}; chunk.begin < targets; chunk = chunk.shifted(largest))
    add_chunk_loss(graph, hidden, head, Targets{chunk});
}

}  // namespace troupe
