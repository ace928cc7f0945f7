#include "model/layers/attention.hpp"

#include "core/error.hpp"

namespace troupe {
namespace {

Task rope(Value heads, Value angles, bool inverse) {
  return launch({writes(heads), reads(angles)}, [=](const Pass&, View x, View table) {
    return kernel::Rope{x, table, inverse};
  });
}

// Appends the pass's tokens to a cache, and returns the cache.
Value cached(Graph& graph, Value fresh) {
  const Value cache = graph.lasting(graph.options().context, fresh.width());
  graph.emit(launch({reads(fresh), writes(cache)}, [](const Pass& pass, View from, View to) {
    return kernel::Copy{from, to.row_range({pass.past, pass.past + from.rows})};
  }));
  return cache;
}

kernel::Attention attention_call(const Pass& pass, const Heads& heads, View query, View key, View value,
                                 View output, View log_sum) {
  const Range seen{0, pass.past + pass.shape.tokens};
  const kernel::AttentionPattern pattern{.offsets = pass.batch.offsets,
                                         .head_size = heads.size,
                                         .group_size = heads.query / heads.key_value,
                                         .longest = pass.shape.longest};
  return {pattern, query, key.row_range(seen), value.row_range(seen), output, log_sum};
}

}  // namespace

HeadFeatures split_heads(const Graph& graph, const Heads& heads) {
  const Range groups = split_features(graph, heads.key_value, "key/value heads").own;
  return {{heads.query * heads.size, groups.scaled(heads.query / heads.key_value * heads.size)},
          {heads.key_value * heads.size, groups.scaled(heads.size)}};
}

Value rope_angles(Graph& graph, const RopeFrequencies& frequencies) {
  const Value constant = graph.constant(frequencies.values);
  const Value angles = graph.per_token(2 * constant.width(), Placement::replicated, DType::f32);
  graph.emit(launch({reads(constant), writes(angles)},
                    [scale = frequencies.scale](const Pass& pass, View values, View table) {
                      return kernel::RopeAngles{pass.batch.positions, values, scale, table};
                    }));
  return angles;
}

void rotate(Graph& graph, Value heads, Value angles) {
  graph.emit(rope(heads, angles, false));
  graph.on_backward([=, &graph] { graph.emit(rope(graph.gradient(heads), angles, true)); });
}

Value attend(Graph& graph, Value query, Value key, Value value, const Heads& heads) {
  TROUPE_ASSERT(query.placement == Placement::split_columns);
  if (graph.options().purpose == Purpose::generation) {
    key = cached(graph, key);
    value = cached(graph, value);
  }
  const Value output = graph.like(query);
  const Value log_sum = graph.per_token(query.width() / heads.size, query.placement, DType::f32);
  graph.emit(launch({reads(query), reads(key), reads(value), writes(output), writes(log_sum)},
                    [=](const Pass& pass, View q, View k, View v, View y, View sums) {
                      return attention_call(pass, heads, q, k, v, y, sums);
                    }));
  graph.on_backward([=, &graph] {
    graph.emit(launch(
        {reads(query), reads(key), reads(value), reads(output), reads(log_sum), reads(graph.gradient(output)),
         writes(graph.new_gradient(query)), writes(graph.new_gradient(key)),
         writes(graph.new_gradient(value)), writes(graph.like(log_sum))},
        [=](const Pass& pass, View q, View k, View v, View y, View sums, View dy, View dq, View dk, View dv,
            View scratch) {
          return kernel::AttentionBackward{
              attention_call(pass, heads, q, k, v, y, sums), dy, dq, dk, dv, scratch};
        }));
  });
  return output;
}

}  // namespace troupe
