#include "model/layers/chunked_head.hpp"

#include <algorithm>

#include "model/layers/linear_map.hpp"
#include "model/layers/token_split.hpp"

namespace troupe {
namespace {

// By default a chunk's logits take about this many elements, within bounds that keep the matmuls efficient.
constexpr int64_t chunk_elements = 32 << 20;
constexpr int64_t fewest_chunk_targets = 256;
constexpr int64_t most_chunk_targets = 1024;

// A target's moments, if it has any, follow its statistics, so that one collective carries both.
constexpr Range statistics_columns{0, kernel::logit_statistics_width};
constexpr Range moment_columns = Range{0, 2}.shifted(statistics_columns.end);

}  // namespace

ChunkedHead::ChunkedHead(Graph& graph, const TokenHead& head, double temperature)
    : graph_(graph),
      table_(head.table),
      scale_(static_cast<float>(1 / temperature)),
      cap_(head.cap * scale_),
      hidden_(gather_tokens(graph, head.hidden)) {
  if (graph.training()) graph.emit(zero(hidden_gradient_.emplace(graph.new_contribution(hidden_))));
}

std::vector<Targets> ChunkedHead::chunks() const {
  const RecordingOptions& options = graph_.options();
  // From figures that all tensor ranks share, since they exchange statistics chunk by chunk.
  const int64_t widest = Partition{table_.ids.total, graph_.tensor().size}.largest();
  // Each chunk reads and writes the head's whole f32 gradient. Beside half-precision matmuls that is slow,
  // so those get the largest chunks.
  const int64_t size = options.head_chunk_size.value_or(
      options.dtype == DType::f32
          ? std::clamp(chunk_elements / widest, fewest_chunk_targets, most_chunk_targets)
          : most_chunk_targets);
  std::vector<Targets> all{{{0, size}}};
  while (all.back().range.end < options.capacity.targets) all.push_back({all.back().range.shifted(size)});
  return all;
}

// The table's rows of zeros give columns of zeros, which the loss leaves alone. So their gradient is zero
// too.
ChunkedHead::Chunk ChunkedHead::project_again(Chunk chunk) const {
  chunk.selected = select_targets(graph_, hidden_, chunk.targets);
  chunk.padded = graph_.value(chunk.targets.rows(), graph_[table_.weight].rows, Placement::split_columns);
  graph_.emit(LinearMap(graph_, table_.weight)
                  .project(chunk.selected, chunk.padded, {}, Result::replaced, table_.factors ? 1 : scale_));
  if (const std::optional<LoraFactors>& factors = table_.factors) {
    chunk.lora.emplace(graph_,
                       LoraFactors{factors->a, factors->branches, factors->noise.within(chunk.targets.range)},
                       chunk.selected, chunk.padded);
    if (scale_ != 1) {
      graph_.emit(launch({writes(chunk.padded)}, [scale = scale_](const Pass&, View logits) {
        return kernel::Scale{logits, scale, {}, logits};
      }));
    }
  }
  if (table_.tenant_site)
    chunk.tenants.emplace(graph_, *table_.tenant_site, chunk.selected, chunk.padded, chunk.targets.range);
  return chunk;
}

ChunkedHead::Chunk ChunkedHead::project(const Targets& targets, std::optional<Value> scores) const {
  Chunk chunk = project_again({targets});
  const bool has_moments = scores.has_value();
  Value all = targets.numbers(graph_, (has_moments ? moment_columns : statistics_columns).end);
  graph_.emit(launch({reads(logits_of(chunk)), writes(all)},
                     [=, ids = table_.ids, cap = cap_](const Pass& pass, View logits, View own) {
                       return kernel::LogitStatistics{logits,
                                                      ids.own.begin,
                                                      targets.labels(pass),
                                                      own.col_range(statistics_columns),
                                                      {ids.total, pass.fault},
                                                      cap,
                                                      has_moments ? own.col_range(moment_columns) : View{}};
                     }));
  if (const int64_t ranks = graph_.tensor().size; ranks > 1) {
    const Value own =
        std::exchange(all, graph_.value(targets.rows(ranks), all.width(), Placement::replicated, DType::f32));
    graph_.emit(
        exchange(GroupKind::tensor, {reads(own), writes(all)}, [=](const Pass&, View part, View whole) {
          return Collective::all_gather(part, whole, {whole.size(), ranks});
        }));
  }
  chunk.statistics = all.columns(statistics_columns);
  if (!scores) return chunk;
  graph_.emit(launch(
      {reads(chunk.statistics), reads(all.columns(moment_columns)), writes(scores->tile(targets.range))},
      [ids = table_.ids.total](const Pass&, View statistics, View moments, View y) {
        return kernel::TargetScores{statistics, moments, ids, y};
      }));
  return chunk;
}

// Every tensor rank can work out the same loss, and one counts it.
void ChunkedHead::add_log_loss(const Chunk& chunk, std::optional<int64_t> weights) {
  graph_.emit(launch({writes(logits_of(chunk)), reads(chunk.statistics)},
                     [=, targets = chunk.targets, first_id = table_.ids.own.begin, cap = cap_,
                      counts_loss = graph_.tensor().index == 0,
                      training = graph_.training()](const Pass& pass, View logits, View statistics) {
                       return kernel::CrossEntropy{logits,
                                                   first_id,
                                                   targets.labels(pass),
                                                   statistics,
                                                   counts_loss ? pass.loss : View{},
                                                   training,
                                                   pass.target_weight,
                                                   pass.loss_scale,
                                                   targets.column(pass, weights),
                                                   cap};
                     }));
  if (graph_.training()) project_back(chunk);
}

void ChunkedHead::differentiate(const Chunk& chunk, Value weights) {
  graph_.emit(
      launch({writes(logits_of(chunk)), reads(chunk.statistics), reads(weights.tile(chunk.targets.range))},
             [targets = chunk.targets, first_id = table_.ids.own.begin, scale = scale_, cap = cap_](
                 const Pass& pass, View logits, View statistics, View each) {
               return kernel::CrossEntropy{logits, first_id, targets.labels(pass), statistics, {},
                                           true,   scale,    pass.loss_scale,      each,       cap};
             }));
  project_back(chunk);
}

void ChunkedHead::project_back(const Chunk& chunk) {
  const LinearMap map(graph_, table_.weight);
  const Value selected_gradient = graph_.like(chunk.selected);
  graph_.emit(map.project_back(chunk.padded, selected_gradient));
  if (chunk.lora) {
    graph_.contribute(chunk.padded, chunk.padded);
    chunk.lora->add_input_gradient(graph_, selected_gradient);
    chunk.lora->add_weight_gradients(graph_);
  }
  if (chunk.tenants) chunk.tenants->add_input_gradient(graph_, chunk.padded, selected_gradient);
  add_to_target_tokens(graph_, selected_gradient, hidden_gradient_.value(), chunk.targets);
  graph_.emit(map.add_weight_gradient(chunk.padded, chunk.selected));
  if (chunk.tenants) chunk.tenants->add_weight_gradients(graph_, chunk.padded);
}

Value log_probabilities(Graph& graph, const TokenHead& head, double temperature) {
  const ChunkedHead chunked(graph, head, temperature);
  const Value scores = Targets().numbers(graph, kernel::target_scores_width);
  for (const Targets& targets : chunked.chunks()) chunked.project(targets, scores);
  return scores.columns(Range{0, 1}.shifted(kernel::score_log_probability));
}

}  // namespace troupe
