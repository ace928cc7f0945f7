#include "model/layers/mlp.hpp"

#include "core/error.hpp"
#include "model/layers/arithmetic.hpp"
#include "model/layers/linear_layer.hpp"
#include "model/layers/token_split.hpp"

namespace troupe {
namespace {

// Each has tasks of its own in every block, which a rank must plan and hold.
constexpr int64_t most_mlp_tiles = 512;

Value gated_halves(Graph& graph, kernel::Function function, Value gate_up) {
  const Range half{0, gate_up.width() / 2};
  return gated(graph, function, gate_up.columns(half), gate_up.columns(half.shifted(half.end)));
}

Value drop_features(Graph& graph, Value input, const NoiseSite& site) {
  if (!site.drops()) return input;
  const Value output = graph.like(input);
  graph.emit(site.blend(input, output));
  graph.recompute_with(output, site.blend(input, output));
  graph.on_backward([=, &graph] {
    const Value incoming = graph.gradient(output);
    graph.emit(site.blend(incoming, graph.new_contribution(input)));
  });
  return output;
}

// The part between the tensor group's two collectives: replicated -> partial.
struct MlpLayers {
  Value operator()(Graph& graph, Value input, Range tile = every_row) const {
    const Value wide = up(graph, input, tile);
    const Value hidden = is_gated ? gated_halves(graph, function, wide) : activate(graph, wide, function);
    return down(graph, noise ? drop_features(graph, hidden, noise->within(tile)) : hidden, tile);
  }

  LinearLayer up;
  kernel::Function function;
  bool is_gated;
  std::optional<NoiseSite> noise;
  LinearLayer down;
};

// The layers run on a copy of one tile, which has a gradient of its own.
struct MlpTile {
  MlpTile(Graph& graph, const MlpLayers& layers, Value whole, Range tile)
      : input(graph.like(whole.tile(tile))) {
    graph.emit(copy(whole.tile(tile), input));
    derivative = graph.record_apart([&] { output = layers(graph, input, tile); });
  }

  Value input;
  Value output;
  std::function<void()> derivative;
};

Value run_in_tiles(Graph& graph, const MlpLayers& layers, Value input, int64_t size) {
  const int64_t tokens = Partition{graph.options().capacity.tokens, graph.sequence().size}.largest();
  if (ceil_div(tokens, size) > most_mlp_tiles) {
    throw InputError(
        "mlp_tile_size {} cuts a rank's {} tokens into {} tiles, and {} is the most; use {} or more", size,
        tokens, ceil_div(tokens, size), most_mlp_tiles, ceil_div(tokens, most_mlp_tiles));
  }
  const std::vector<Range> tiles = graph.tiles_of(input, size);
  Value output = graph.like(input);
  output.placement = Placement::partial;
  for (const Range tile : tiles)
    graph.emit(copy(MlpTile(graph, layers, input, tile).output, output.tile(tile)));

  // Nothing reads a tile's second output, so the graph drops the matmul that would make it.
  graph.on_backward([=, &graph] {
    const Value incoming = graph.gradient(output);
    const Value outgoing = graph.new_contribution(input);
    for (const Range tile : tiles) {
      const MlpTile again(graph, layers, input, tile);
      graph.contribute(again.output, incoming.tile(tile));
      again.derivative();
      graph.emit(copy(graph.gradient(again.input), outgoing.tile(tile)));
    }
  });
  return output;
}

Value run_mlp(Graph& graph, Value input, const MlpLayers& layers) {
  const Value whole = gather_tokens(graph, input);
  const std::optional<int64_t> size = graph.options().mlp_tile_size;
  return scatter_tokens(graph, size ? run_in_tiles(graph, layers, whole, *size) : layers(graph, whole));
}

LinearLayer up_layer(Graph& graph, Value input, const std::vector<Projection>& projections,
                     LinearStyle style) {
  return {graph, all_features(input.width()), projections, style, Placement::split_columns};
}

LinearLayer down_layer(Graph& graph, Value input, const std::string& name, Features features,
                       LinearStyle style) {
  return {graph, features, {{name, all_features(input.width())}}, style, Placement::partial};
}

}  // namespace

Value gated_mlp(Graph& graph, Value input, const std::string& name, int64_t intermediate_size,
                kernel::Function function, LinearStyle style) {
  const Features features = split_features(graph, intermediate_size, "MLP features");
  return run_mlp(
      graph, input,
      {.up = up_layer(graph, input, {{name + ".gate_proj", features}, {name + ".up_proj", features}}, style),
       .function = function,
       .is_gated = true,
       .down = down_layer(graph, input, name + ".down_proj", features, style)});
}

Value fused_gated_mlp(Graph& graph, Value input, const std::string& gate_up, const std::string& down,
                      int64_t intermediate_size, kernel::Function function, LinearStyle style, double rate) {
  const Features features = split_features(graph, intermediate_size, "MLP features");
  return run_mlp(graph, input,
                 {.up = up_layer(graph, input, {{gate_up, features, 2}}, style),
                  .function = function,
                  .is_gated = true,
                  .noise = NoiseSite(graph, rate, Rows::sequence_share, features.own.begin),
                  .down = down_layer(graph, input, down, features, style)});
}

Value plain_mlp(Graph& graph, Value input, const std::string& up, const std::string& down,
                int64_t intermediate_size, kernel::Function function, LinearStyle style) {
  const Features features = split_features(graph, intermediate_size, "MLP features");
  return run_mlp(graph, input,
                 {.up = up_layer(graph, input, {{up, features}}, style),
                  .function = function,
                  .is_gated = false,
                  .down = down_layer(graph, input, down, features, style)});
}

}  // namespace troupe
