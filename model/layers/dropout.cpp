#include "model/layers/dropout.hpp"

#include "model/layers/token_split.hpp"

namespace troupe {

NoiseSite::NoiseSite(Graph& graph, double rate, Rows rows, int64_t first_column, uint32_t sites)
    : site_(graph.new_noise_sites(sites)),
      rate_(graph.has_dropout() ? static_cast<float>(rate) : 0),
      rows_(rows),
      first_column_(first_column),
      sequence_(rows == Rows::all_tokens ? Axis{} : graph.sequence()),
      tensor_(rows == Rows::tensor_share ? graph.tensor() : Axis{}) {}

NoiseSite NoiseSite::within(Range tile) const {
  NoiseSite site = *this;
  site.tile_ = tile.within({0, tile_.size()}).shifted(tile_.begin);
  return site;
}

kernel::Noise NoiseSite::in(const Pass& pass) const {
  if (!drops()) return {};
  const View keys = rows_ == Rows::targets
                        ? pass.batch.target_keys
                        : pass.batch.keys.row_range(own_tokens(pass.shape, sequence_, tensor_));
  return {keys.row_range(tile_.within({0, keys.rows})), site_, rate_};
}

Task NoiseSite::blend(Value input, Value output, std::optional<Value> addend) const {
  return launch({reads(input), reads(addend), writes(output)},
                [site = *this](const Pass& pass, View x, View more, View y) {
                  return kernel::Blend{x, site.in(pass), site.first_column_, more, y};
                });
}

Value dropout(Graph& graph, Value input, double rate, Rows rows) {
  const NoiseSite site(graph, rate, rows);
  if (!site.drops()) return input;
  const Value output = graph.like(input);
  graph.emit(site.blend(input, output));
  graph.on_backward(
      [=, &graph] { graph.emit(site.blend(graph.gradient(output), graph.new_contribution(input))); });
  return output;
}

}  // namespace troupe
