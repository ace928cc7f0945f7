#include "model/layers/dropout.hpp"

#include "model/layers/elementwise.hpp"
#include "model/layers/token_split.hpp"

namespace troupe {

NoiseSite::NoiseSite(Graph& graph, double rate, Rows rows, int64_t first_column)
    : site_(graph.new_noise_site()),
      rate_(graph.training() ? static_cast<float>(rate) : 0),
      rows_(rows),
      first_column_(first_column),
      sequence_(rows == Rows::all_tokens ? Axis{} : graph.sequence()),
      tensor_(rows == Rows::tensor_share ? graph.tensor() : Axis{}) {}

kernel::Noise NoiseSite::in(const Pass& pass) const {
  if (!drops()) return {};
  return {rows_ == Rows::targets ? pass.batch.target_keys
                                 : pass.batch.keys.row_range(own_tokens(pass.shape, sequence_, tensor_)),
          site_, rate_};
}

Task NoiseSite::blend(Value input, Value output, std::optional<Value> addend) const {
  return launch({reads(input), reads(addend), writes(output)},
                [site = *this](const Pass& pass, View x, View more, View y) {
                  return kernel::Blend{x, 1, site.in(pass), site.first_column_, more, y};
                });
}

Value dropout(Graph& graph, Value input, double rate, Rows rows) {
  const NoiseSite site(graph, rate, rows);
  if (!site.drops()) return input;
  const Value output = graph.like(input);
  graph.emit(site.blend(input, output));
  graph.on_backward([=, &graph] {
    const Value gradient = graph.gradient(output);
    const Value result = graph.new_gradient(input);
    if (const std::optional<Value> carried = graph.carried_gradient(output)) {
      graph.emit(add(gradient, *carried, result));
      graph.emit(site.blend(result, result));
    } else {
      graph.emit(site.blend(gradient, result));
    }
  });
  return output;
}

}  // namespace troupe
