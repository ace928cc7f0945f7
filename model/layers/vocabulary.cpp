#include "model/layers/vocabulary.hpp"

#include "core/error.hpp"
#include "model/layers/dropout.hpp"
#include "model/layers/products.hpp"
#include "model/layers/token_split.hpp"

namespace troupe {
namespace {

// A chunk's logits take about this many elements, within bounds that keep the products efficient.
constexpr int64_t chunk_elements = 32 << 20;
constexpr int64_t fewest_chunk_targets = 256;
constexpr int64_t most_chunk_targets = 1024;

// A fixed range of the targets. In a small batch it is cut short or empty, and its tasks do nothing.
struct Chunk {
  Range targets;
  Axis sequence;

  Range in(const BatchShape& shape) const { return targets.within({0, shape.targets}); }
  int64_t first_token(const Pass& pass) const { return sequence.share_of(pass.shape.tokens).begin; }
  View tokens(const Pass& pass) const { return pass.batch.target_tokens.row_range(in(pass.shape)); }
  View labels(const Pass& pass) const { return pass.batch.labels.row_range(in(pass.shape)); }

  Extent rows(int64_t copies = 1) const {
    return [chunk = *this, copies](const BatchShape& shape) { return copies * chunk.in(shape).size(); };
  }
};

Value select_targets(Graph& graph, Value hidden, const Chunk& chunk) {
  const Value selected = graph.value(chunk.rows(), hidden.width(), hidden.placement);
  graph.emit(launch({reads(hidden), writes(selected)}, [=](const Pass& pass, View all, View some) {
    return kernel::GatherRows{
        all, chunk.first_token(pass), chunk.tokens(pass), some, {pass.shape.tokens, pass.fault}};
  }));
  return selected;
}

// Every rank's statistics of its own ids, from which each can work out the whole softmax.
Value softmax_statistics(Graph& graph, Value logits, Features ids, const Chunk& chunk) {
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
void add_chunk_loss(Graph& graph, Value hidden, const TokenTable& head, const Chunk& chunk) {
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
  graph.emit(launch(
      {reads(selected_gradient), writes(graph.gradient(hidden))}, [=](const Pass& pass, View some, View all) {
        return kernel::ScatterRows{
            .input = some, .indices = chunk.tokens(pass), .table = all, .first = chunk.first_token(pass)};
      }));
  graph.emit(map.add_weight_gradient(logits, selected));
}

TokenTable declare_table(Graph& graph, const std::string& name, int64_t vocabulary_size, int64_t hidden_size,
                         std::string copy_of) {
  const Features ids = split_features(graph, vocabulary_size, "vocabulary entries");
  const Piece piece{{.name = name + ".weight", .shape = {vocabulary_size, hidden_size}},
                    {ids.own, {0, hidden_size}}};
  return {name,
          graph.parameter(
              {.pieces = {piece}, .role = Parameter::Role::vocabulary, .copy_of = std::move(copy_of)}),
          ids};
}

Value add_rows(Graph& graph, Value input, const std::string& name, int64_t rows, View BatchViews::*column) {
  TROUPE_ASSERT(input.placement == Placement::split_tokens);
  const Piece piece{{.name = name + ".weight", .shape = {rows, input.width()}},
                    {{0, rows}, {0, input.width()}}};
  const Weight table = graph.parameter({{piece}, Parameter::Role::table, true});
  const auto indices = [column, sequence = graph.sequence(), tensor = graph.tensor()](const Pass& pass) {
    return (pass.batch.*column).row_range(own_tokens(pass.shape, sequence, tensor));
  };
  const Value output = graph.like(input);
  graph.emit(launch({reads(table), writes(output)}, [=](const Pass& pass, View all, View y) {
    return kernel::GatherRows{all, 0, indices(pass), y, {rows, pass.fault}};
  }));
  graph.emit(NoiseSite().blend(input, output, output));
  graph.on_backward([=, &graph] {
    graph.set_gradient(input, graph.gradient(output));
    graph.emit(
        launch({reads(graph.gradient(output)), adds_to(table)}, [=](const Pass& pass, View dy, View all) {
          return kernel::ScatterRows{.input = dy, .indices = indices(pass), .table = all};
        }));
  });
  return output;
}

}  // namespace

TokenTable token_table(Graph& graph, const std::string& name, int64_t vocabulary_size, int64_t hidden_size) {
  return declare_table(graph, name, vocabulary_size, hidden_size, "");
}

TokenTable begin_head(Graph& graph, const TokenTable& embedding, const std::string& name, bool tied) {
  if (tied && (graph.adapter() == nullptr || (graph.freezes(embedding.name) && graph.freezes(name)))) {
    graph.resume_unit_of(embedding.weight);
    return embedding;
  }
  graph.begin_unit();
  return declare_table(graph, name, embedding.ids.total, graph[embedding.weight].cols,
                       tied ? embedding.name + ".weight" : "");
}

Value add_positions(Graph& graph, Value input, const std::string& name, int64_t positions) {
  if (graph.options().context > positions) {
    throw InputError(
        "the prompt and max_new_tokens come to {} tokens, but the model has {} positions; shorten one of "
        "them",
        graph.options().context, positions);
  }
  graph.needs().positions = positions;
  return add_rows(graph, input, name, positions, &BatchViews::positions);
}

Value add_token_types(Graph& graph, Value input, const std::string& name, int64_t types) {
  graph.needs().token_types = types;
  return add_rows(graph, input, name, types, &BatchViews::types);
}

Value embed(Graph& graph, const TokenTable& table, std::optional<int64_t> padding_id) {
  const int64_t first_id = table.ids.own.begin;
  const auto ids = [sequence = graph.sequence()](const Pass& pass) {
    return pass.batch.ids.row_range(sequence.share_of(pass.shape.tokens));
  };
  const Value output = graph.per_token(graph[table.weight].cols, Placement::partial);
  graph.emit(launch({reads(table.weight), writes(output)},
                    [=, total = table.ids.total](const Pass& pass, View rows, View y) {
                      return kernel::GatherRows{rows, first_id, ids(pass), y, {total, pass.fault}};
                    }));
  graph.on_backward([=, &graph] {
    graph.emit(launch({reads(graph.gradient(output)), adds_to(table.weight)},
                      [=](const Pass& pass, View dy, View rows) {
                        return kernel::ScatterRows{dy, ids(pass), padding_id.value_or(-1), rows, first_id};
                      }));
  });
  return scatter_tokens(graph, output);
}

void predict_tokens(Graph& graph, Value hidden, const TokenTable& head) {
  hidden = gather_tokens(graph, hidden);
  if (graph.options().purpose == Purpose::generation) {
    const Value logits = graph.lasting(1, head.ids.total);
    graph.emit(LinearMap(graph, head.weight).project(select_targets(graph, hidden, {{0, 1}}), logits));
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
    add_chunk_loss(graph, hidden, head, {chunk, graph.sequence()});
}

}  // namespace troupe
