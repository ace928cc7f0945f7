#include "model/layers/vocabulary.hpp"

#include "core/error.hpp"
#include "model/layers/token_split.hpp"

namespace troupe {
namespace {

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

LoraFactors declare_head_factors(Graph& graph, const TokenTable& table, int64_t hidden_size) {
  const Range rank{0, graph.adapter()->rank};
  const Piece a{{.name = table.name + ".lora_A.weight", .shape = {rank.end, hidden_size}},
                {rank, {0, hidden_size}}};
  const Piece b{{.name = table.name + ".lora_B.weight", .shape = {table.ids.total, rank.end}},
                {table.ids.own, rank}};
  return {graph.parameter({{a}, Parameter::Role::lora_a, true}),
          {{graph.parameter({{b}, Parameter::Role::lora_b}), {0, table.ids.own.size()}}},
          {graph, graph.adapter()->dropout, Rows::targets}};
}

Value add_rows(Graph& graph, Value input, const std::string& name, int64_t rows, View BatchViews::*column,
               int64_t untrained_row = -1) {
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
  graph.emit(add(input, output, output));
  graph.on_backward([=, &graph] {
    graph.contribute(input, graph.gradient(output));
    graph.emit(
        launch({reads(graph.gradient(output)), adds_to(table)}, [=](const Pass& pass, View dy, View all) {
          return kernel::ScatterRows{
              .input = dy, .indices = indices(pass), .ignored = untrained_row, .table = all};
        }));
  });
  return output;
}

}  // namespace

TokenTable token_table(Graph& graph, const std::string& name, int64_t vocabulary_size, int64_t hidden_size) {
  return declare_table(graph, name, vocabulary_size, hidden_size, "");
}

TokenTable begin_head(Graph& graph, const TokenTable& embedding, const std::string& name, bool tied) {
  const int64_t hidden_size = graph[embedding.weight].cols;
  TokenTable table = embedding;
  const Adapter* adapter = graph.adapter();
  const bool is_adapted = adapter != nullptr && adapter->adapted.contains(name);
  if (tied && (adapter == nullptr || (graph.freezes(embedding.name) && graph.freezes(name) && !is_adapted))) {
    graph.resume_unit_of(embedding.weight);
  } else {
    graph.begin_unit();
    table =
        declare_table(graph, name, embedding.ids.total, hidden_size, tied ? embedding.name + ".weight" : "");
  }
  if (is_adapted) table.factors = declare_head_factors(graph, table, hidden_size);
  if (graph.has_tenants()) {
    table.tenant_site = graph.declare_site(
        {&LoraShape::head, hidden_size, {0, hidden_size}, false, {{name, table.ids.total, {table.ids.own}}}});
  }
  return table;
}

Value add_positions(Graph& graph, Value input, const std::string& name, int64_t positions) {
  graph.needs().positions = positions;
  return add_rows(graph, input, name, positions, &BatchViews::positions);
}

Value add_unpadded_positions(Graph& graph, Value input, const std::string& name, int64_t rows,
                             int64_t padding_id) {
  RowNeeds& needs = graph.needs();
  needs.positions = rows - padding_id - 1;
  needs.rows.positions_skip_padding = true;
  needs.rows.padding_id = padding_id;
  return add_rows(graph, input, name, rows, &BatchViews::positions, padding_id);
}

Value add_token_types(Graph& graph, Value input, const std::string& name, int64_t types) {
  graph.needs().token_types = types;
  return add_rows(graph, input, name, types, &BatchViews::types);
}

Value embed(Graph& graph, const TokenTable& table, std::optional<int64_t> padding_id) {
  const int64_t first_id = table.ids.own.begin;
  const Range unpadded{0, table.ids.own.size()};
  const auto ids = [sequence = graph.sequence()](const Pass& pass) {
    return pass.batch.ids.row_range(sequence.share_of(pass.shape.tokens));
  };
  const Value output = graph.per_token(graph[table.weight].cols, Placement::partial);
  graph.emit(launch({reads(table.weight), writes(output)}, [=, total = table.ids.total](const Pass& pass,
                                                                                        View rows, View y) {
    return kernel::GatherRows{rows.row_range(unpadded), first_id, ids(pass), y, {total, pass.fault}};
  }));
  graph.on_backward([=, &graph] {
    graph.emit(launch({reads(graph.gradient(output)), adds_to(table.weight)}, [=](const Pass& pass, View dy,
                                                                                  View rows) {
      return kernel::ScatterRows{dy, ids(pass), padding_id.value_or(-1), rows.row_range(unpadded), first_id};
    }));
  });
  return scatter_tokens(graph, output);
}

}  // namespace troupe
